"""Makes the plugin JAX's `rocm` backend.

Registering costs nothing: the library is loaded, and JAX's lowering is changed, only when JAX asks for the backend.
"""

import functools
import logging
import os
from typing import Any

import jax

import pjrt_rocm
from pjrt_rocm import _ffi, _hlo_dump, _installation, _jax_private, _library

_logger = logging.getLogger("pjrt_rocm")

# The second is that of WSL.
_DRIVERS = ("/dev/kfd", "/dev/dxg")


def _named_platforms() -> list[str]:
    return [name for name in (jax.config.values["jax_platforms"] or "").split(",") if name]


def register() -> None:
    # JAX places the arguments of every host callback on its CPU device.
    platforms = _named_platforms()
    if "rocm" in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
    _jax_private.register_backend(_make_client, _make_topology, optional=not os.environ.get("PJRT_ROCM_SIMULATE"))
    _ffi.listen()


@functools.cache
def _load() -> Any:
    from jax.extend import source_info_util

    from pjrt_rocm import _attention, _buffer_callback, _linalg, _lowering, _pallas, _partitioning, _triton

    # An operation's source line is then the user's, and never one of ours.
    source_info_util.register_exclusion(os.path.dirname(pjrt_rocm.__file__))
    _jax_private.override_lowering(_lowering.RULES)
    _jax_private.wrap_program_lowering(_partitioning.lower_program)
    _jax_private.lower_with_devices(_triton.PRIMITIVE)
    _jax_private.stand_in_for_triton_launcher(_triton.STAND_INS)
    _jax_private.locate_foreign_arrays(_library.device_of)
    _jax_private.allow_export([*_linalg.CUSTOM_CALLS, *_pallas.CUSTOM_CALLS])
    _jax_private.reserve_nothing_for_rnns()
    _jax_private.stand_in_for_cudnn(_attention.as_cudnn)
    _jax_private.send_callbacks_through_host_transfers()
    _jax_private.key_cache_by_target()
    _jax_private.observe_executables(_hlo_dump.write)
    _jax_private.allow_transfers_between_unlike_gpus()
    api = _jax_private.load_library(pjrt_rocm.library_path())
    _buffer_callback.register()
    _ffi.forward()
    return api


@functools.cache
def _mention_other_plugin() -> None:
    if _jax_private.displaced_another_plugin() or _installation.other_plugins():
        _logger.warning(
            "AMD's ROCm plugin is installed too, and JAX is using pjrt-rocm. Set PJRT_ROCM_DISABLE=1 to use AMD's."
        )


def _make_client() -> Any:
    _load()
    directories = os.pathsep.join(_installation.package_directories())
    try:
        client = _jax_private.make_client(
            {"library_directories": directories, "has_store": jax.distributed.is_initialized()}
        )
    except RuntimeError as error:
        # JAX falls back to the CPU in silence, which is right only on a machine with no AMD GPU.
        has_no_gpu = str(error).startswith("FAILED_PRECONDITION") and not any(map(os.path.exists, _DRIVERS))
        if not _named_platforms() and not has_no_gpu:
            _logger.warning("pjrt-rocm cannot use this machine's AMD GPUs: %s", error)
        raise
    _mention_other_plugin()
    return client


def _make_topology(name: str = "", **options: Any) -> Any:
    return _jax_private.make_topology(_load(), name, options)
