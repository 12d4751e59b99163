"""Looks into the simulated GPUs that `PJRT_ROCM_SIMULATE` asks for, and makes them fail."""

import ctypes
import functools
import operator
from pathlib import Path

__all__ = ["counters", "fail_next", "library_path", "profile"]

_COUNTERS = (
    "launches",
    "host_waits",
    "global_bytes_read",
    "global_bytes_written",
    "peer_bytes_received",
    "matrix_instructions",
    "allocated_bytes",
    "peak_allocated_bytes",
    "max_scratch_bytes",
)
_PROFILE = ("instructions", "lds_bank_conflicts")
_OF_THE_PROCESS = ("hip_calls", "hip_polls")

_INVALID_DEVICE = 101


def library_path() -> str:
    """Returns the path of the simulator, which any program can load in place of `libamdhip64`."""
    return str(Path(__file__).with_name("libpjrt_rocm_simulator.so"))


def counters(index: int = 0) -> dict[str, int]:
    """Returns the totals and levels of one simulated device, once the work queued on it has ended.

    Raises:
        IndexError: There is no such device.
        RuntimeError: Nothing is simulated.
    """
    return _read(index, _COUNTERS + _OF_THE_PROCESS)


def profile(index: int = 0) -> dict[str, int]:
    """Like `counters`, for tuning kernels: instructions, once a wave, and the cycles lost to LDS bank conflicts."""
    return _read(index, _PROFILE)


def fail_next(function: str) -> None:
    """Makes the next call of a HIP function, on any thread, fail and do nothing.

    Raises:
        ValueError: The simulator has no such function.
    """
    if _library().pjrt_rocm_simulator_fail_next(function.encode()):
        raise ValueError(_last_message())


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path())
    library.pjrt_rocm_simulator_last_message.restype = ctypes.c_char_p
    return library


def _read(index: int, names: tuple[str, ...]) -> dict[str, int]:
    index = operator.index(index)
    if not 0 <= index < 2**31:
        raise IndexError(f"there is no device {index}")
    fields = _COUNTERS + _PROFILE + _OF_THE_PROCESS
    values = (ctypes.c_uint64 * len(fields))()
    if status := _library().pjrt_rocm_simulator_counters(index, values):
        raise (IndexError if status == _INVALID_DEVICE else RuntimeError)(_last_message())
    return {name: values[fields.index(name)] for name in names}


def _last_message() -> str:
    message: bytes = _library().pjrt_rocm_simulator_last_message()
    return message.decode()
