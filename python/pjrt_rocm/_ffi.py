"""Hands the plugin the FFI handlers and types that users register with JAX."""

import ctypes
import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import jax

from pjrt_rocm import _jax_private, _library

_logger = logging.getLogger("pjrt_rocm")

_STAGES = ("instantiate", "prepare", "initialize", "execute")
# Command buffers are recorded in this stage, and we make none.
_UNUSED_STAGE = "record"
_DELETER_OFFSET = 2 * ctypes.sizeof(ctypes.c_void_p)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

_lock = threading.Lock()
_is_forwarding = False
# Every registration stays here, since its capsules may own the code.
_registrations: list[Callable[[], None]] = []


def listen() -> None:
    """Collects the registrations, past and future, without loading the library."""
    _jax_private.receive_custom_calls(_on_type, _on_handler)


def forward() -> None:
    """Passes on those so far, and later ones as they come."""
    global _is_forwarding
    with _lock:
        _is_forwarding = True
        for register in _registrations:
            try:
                register()
            except (ValueError, jax.errors.JaxRuntimeError) as error:
                # Whoever asked for it has moved on, and the backend must still start.
                _logger.warning("an FFI handler or type could not be registered: %s", error)


def _add(register: Callable[[], None]) -> None:
    with _lock:
        if _is_forwarding:
            register()
        _registrations.append(register)


def _on_handler(name: str | bytes, function: Any, platform: str, api_version: int, traits: int = 0) -> None:
    text = name.decode() if isinstance(name, bytes) else name
    _add(functools.partial(_register_handler, text, function, api_version))


def _on_type(name: str, capsules: Any) -> None:
    _add(functools.partial(_register_type, name, capsules))


def _address(name: str, capsule: Any) -> int:
    if type(capsule).__name__ != "PyCapsule":
        raise ValueError(f"`{name}` must be given as a PyCapsule, such as `jax.ffi.pycapsule` makes, not {capsule!r}")
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _register_handler(name: str, function: Any, api_version: int) -> None:
    stages = function if isinstance(function, dict) else {"execute": function}
    if unknown := stages.keys() - {*_STAGES, _UNUSED_STAGE}:
        raise ValueError(f"`{name}` has the stages {sorted(unknown)}, and a handler's are {', '.join(_STAGES)}")
    addresses = [_address(name, stages[stage]) if stage in stages else None for stage in _STAGES]
    _library.register_handler(name, api_version, addresses)


def _register_type(name: str, capsules: Any) -> None:
    parts = capsules if isinstance(capsules, dict) else {"type_id": capsules}
    type_id = ctypes.c_int64.from_address(_address(name, parts.get("type_id")))
    deleter = None
    if "type_info" in parts:
        deleter = ctypes.c_void_p.from_address(_address(name, parts["type_info"]) + _DELETER_OFFSET).value
    type_id.value = _library.register_type(name, type_id.value, deleter)
