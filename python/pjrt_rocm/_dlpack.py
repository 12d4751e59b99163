"""DLPack capsules of device memory that belongs to a running program."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

ROCM = 10

_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NAME_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_CAPSULE_NAME = b"dltensor"

_libc = ctypes.CDLL(None)
_calloc = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_size_t)(("calloc", _libc))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


class _ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


def capsule(address: int, shape: tuple[int, ...], dtype: np.dtype, ordinal: int) -> Any:
    """Describes a row-major array. The description is one block of C's, so its consumer frees it without Python."""
    code = _NAME_CODES.get(dtype.name, _KIND_CODES.get(dtype.kind))
    if code is None:
        raise BufferError(f"DLPack has no type for {dtype}")
    block = _calloc(1, ctypes.sizeof(_ManagedTensor) + len(shape) * ctypes.sizeof(c_int64))
    if not block:
        raise MemoryError
    extents = (c_int64 * len(shape)).from_address(block + ctypes.sizeof(_ManagedTensor))
    extents[:] = list(shape)
    free = ctypes.cast(_libc.free, c_void_p)
    tensor = _ManagedTensor(address, (ROCM, ordinal), len(shape), code, 8 * dtype.itemsize, 1, extents, deleter=free)
    ctypes.memmove(block, ctypes.byref(tensor), ctypes.sizeof(tensor))
    return _new_capsule(block, _CAPSULE_NAME, None)
