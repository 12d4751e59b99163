"""`jax.experimental.buffer_callback`. Python cannot make jaxlib's buffers and contexts, so these stand in for them."""

import itertools
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import ExecutionStage
from jax.extend.core import Primitive

from pjrt_rocm import _dlpack, _jax_private, _library

_TARGET = "PythonBufferCallback"

_numbers = itertools.count()
# The executables keep them alive.
_functions: weakref.WeakValueDictionary[int, Callable[..., None]] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class ExecutionContext:
    stream: int
    device_ordinal: int
    stage: Any = ExecutionStage.EXECUTE


@dataclass(frozen=True)
class Buffer:
    shape: tuple[int, ...]
    dtype: np.dtype
    writeable: bool
    _address: int
    _context: ExecutionContext

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._address, not self.writeable),
            "version": 2,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.ROCM, self._context.device_ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a callback's buffer can only be viewed where it is")
        return _dlpack.capsule(self._address, self.shape, self.dtype, self._context.device_ordinal)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a callback's buffer is on the GPU, where NumPy cannot read it; use DLPack")


@_library.Callback
def _dispatch(stream: int, ordinal: int, addresses: Any, number: bytes, length: int, report: Any, place: int) -> None:
    try:
        function = _functions.get(int(number))
        if function is None:
            raise LookupError("the program's `buffer_callback` belongs to another process")
        function(ExecutionContext(stream, ordinal), addresses)
    except BaseException:
        report(place, traceback.format_exc().encode(errors="replace"))


def register() -> None:
    _library.register_callback(_TARGET, _dispatch)


def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    callback, in_tree, out_tree = params["callback"], params["in_tree"], params["out_tree"]
    arrays = [_jax_private.physical(array) for array in (*ctx.avals_in, *ctx.avals_out)]
    count = len(operands)

    def call(context: ExecutionContext, addresses: Any) -> None:
        buffers = [Buffer(a.shape, a.dtype, i >= count, addresses[i], context) for i, a in enumerate(arrays)]
        args, kwargs = in_tree.unflatten(buffers[:count])
        if callback(context, out_tree.unflatten(buffers[count:]), *args, **kwargs) is not None:
            raise ValueError("the function of a `buffer_callback` must return nothing")

    number = next(_numbers)
    _functions[number] = call
    _jax_private.keep_with_executable(ctx, call)
    rule = jax.ffi.ffi_lowering(
        _TARGET,
        api_version=1,
        backend_config=str(number),
        has_side_effect=params["has_side_effect"],
        operand_output_aliases=dict(params["input_output_aliases"]),
    )
    return rule(ctx, *operands)
