"""The calls into the plugin's library that jaxlib does not make for us."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax

import pjrt_rocm

Report = CFUNCTYPE(None, c_void_p, c_char_p)
Callback = CFUNCTYPE(None, c_size_t, c_int, POINTER(c_size_t), c_char_p, c_size_t, Report, c_void_p)
"""Takes a stream, a device's ordinal, buffers, a string with its length, and how and where to report a failure."""

_Entry = CFUNCTYPE(c_void_p, c_void_p)
_Answer = CFUNCTYPE(None, c_int64, c_void_p, c_size_t)

_GPU_CUSTOM_CALL_EXTENSION = 0
_FFI_EXTENSION = 5


def _struct(**fields: Any) -> Any:
    """A type of PJRT's. Each begins with its size."""

    class Sized(ctypes.Structure):
        _fields_ = (("struct_size", c_size_t), *fields.items())

        def __init__(self, **values: Any) -> None:
            super().__init__(struct_size=ctypes.sizeof(self), **values)

    return Sized


# These two go on after the fields that we read.
_Api = _struct(extension=c_void_p, version=c_size_t * 3, destroy_error=_Entry, read_error=_Entry)
_Extension = _struct(kind=c_int, next=c_void_p, first_function=_Entry)

_ErrorArguments = _struct(extension=c_void_p, error=c_void_p, message=c_void_p, length=c_size_t)
_HandlerArguments = _struct(name=c_char_p, length=c_size_t, api_version=c_int, stages=c_void_p * 4)
_TypeArguments = _struct(extension=c_void_p, name=c_char_p, length=c_size_t, id=c_int64, info=POINTER(c_void_p * 3))


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(pjrt_rocm.library_path())
    for name in ("GetPjrtApi", "pjrt_rocm_register_callback", "pjrt_rocm_device_of", "pjrt_rocm_group_shardings"):
        getattr(library, name).restype = c_void_p
    return library


def _api() -> Any:
    return _Api.from_address(_library().GetPjrtApi())


def _check(error: int | None) -> None:
    if error:
        arguments = _ErrorArguments(error=error)
        _api().read_error(ctypes.byref(arguments))
        message = ctypes.string_at(arguments.message, arguments.length).decode()
        _api().destroy_error(ctypes.byref(arguments))
        raise jax.errors.JaxRuntimeError(message)


def _call_extension(kind: int, arguments: ctypes.Structure) -> None:
    extension = _Extension.from_address(_api().extension)
    while extension.kind != kind:
        extension = _Extension.from_address(extension.next)
    _check(extension.first_function(ctypes.byref(arguments)))


def register_handler(name: str, api_version: int, stages: Sequence[int | None]) -> None:
    """Takes the addresses for `instantiate`, `prepare`, `initialize` and `execute`."""
    encoded = name.encode()
    arguments = _HandlerArguments(name=encoded, length=len(encoded), api_version=api_version, stages=tuple(stages))
    _call_extension(_GPU_CUSTOM_CALL_EXTENSION, arguments)


def register_type(name: str, type_id: int, deleter: int | None) -> int:
    """Returns the type's number, which is `type_id` unless that is zero."""
    encoded = name.encode()
    info = ctypes.pointer((c_void_p * 3)(deleter))
    arguments = _TypeArguments(name=encoded, length=len(encoded), id=type_id, info=info)
    _call_extension(_FFI_EXTENSION, arguments)
    return int(arguments.id)


def register_callback(name: str, callback: Callable[..., None]) -> None:
    """The `Callback` must live as long as the process."""
    _check(_library().pjrt_rocm_register_callback(name.encode(), callback))


def device_of(address: int) -> int:
    """HIP's ordinal of the device whose memory an address is in. An empty array's zero gives the first."""
    ordinal = c_uint32()
    if address:
        _check(_library().pjrt_rocm_device_of(c_size_t(address), ctypes.byref(ordinal)))
    return ordinal.value


def group_shardings(program: bytes, partitions: int) -> dict[int, bytes]:
    """The serialized `OpSharding` that the compiler would give each sharding group of a program."""
    found: dict[int, bytes] = {}
    answer = _Answer(lambda group, start, length: found.update({group: ctypes.string_at(start, length)}))
    _check(_library().pjrt_rocm_group_shardings(program, c_size_t(len(program)), c_uint32(partitions), answer))
    return found
