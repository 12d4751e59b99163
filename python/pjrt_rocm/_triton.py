"""`jax_triton.triton_call`, which compiles its kernels with Triton and describes their launches through jaxlib.

The part of jaxlib that it uses comes with AMD's plugin, so this stands in for it. What it is told goes into a custom
call that `crates/runtime/src/calls/triton.rs` reads.
"""

import contextvars
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir

from pjrt_rocm import _jax_private

PRIMITIVE = "triton_kernel_call"
_TARGET = "TritonKernel"
_SCALAR_FORMATS = {"B": "?", "i1": "?", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "fp32": "f", "fp64": "d"}


@dataclass
class _Request:
    """One pass through jax-triton's lowering, which compiles for one processor."""

    processor: str
    candidates: Sequence[tuple["_Launch", str]] = ()


_request: contextvars.ContextVar[_Request] = contextvars.ContextVar("request")


class _Kernel:
    def __init__(
        self,
        symbol: str,
        waves: int,
        clusters: int,
        lds_bytes: int,
        path: str,
        ttir: str,
        capability: int,
        scratch_bytes: int = 0,
        scratch_alignment: int | None = None,
    ) -> None:
        if clusters != 1:
            raise NotImplementedError(f"the Triton kernel {symbol} has `num_ctas={clusters}`, and rocm runs only 1")
        self.symbol = symbol
        self.sizes = waves, lds_bytes, scratch_bytes
        self.code = Path(path).read_bytes()


@dataclass
class _Array:
    bytes_to_zero: int
    alignment: int


def _scalar(value: float, dtype: str) -> int:
    if dtype not in _SCALAR_FORMATS:
        raise TypeError(f"a Triton kernel cannot be passed {value!r}, of type {dtype}")
    return int.from_bytes(struct.pack("<" + _SCALAR_FORMATS[dtype], value).ljust(8, b"\0"), "little", signed=True)


class _Launch:
    def __init__(self, kernel: _Kernel, x: int, y: int, z: int, parameters: Sequence[_Array | int]) -> None:
        if not all(0 <= extent < 2**32 for extent in (x, y, z)):
            raise ValueError(f"the Triton kernel {kernel.symbol} cannot have the grid {x, y, z}")
        self.kernel = kernel
        self.grid = x, y, z
        self.parameters = parameters

    def to_proto(self, name: str, metadata: bytes) -> bytes:
        return _Choice(name, [(self, "")], ()).to_proto(name, metadata)

    def attributes(self, description: str, buffers: Sequence[int]) -> dict[str, Any]:
        numbers = iter(buffers)
        pairs = [(next(numbers), it.bytes_to_zero) if isinstance(it, _Array) else (-1, it) for it in self.parameters]
        return {
            "symbol": self.kernel.symbol,
            "code": self.kernel.code,
            "description": description,
            "launch": np.array([*self.grid, *self.kernel.sizes], np.int64),
            "parameters": np.array(pairs, np.int64).ravel(),
        }


@dataclass
class _Choice:
    name: str
    candidates: Sequence[tuple[_Launch, str]]
    aliases: Sequence[Any]

    def to_proto(self, name: str, metadata: bytes) -> bytes:
        _request.get().candidates = self.candidates
        return b""


def _processor(device: int) -> str:
    request = _request.get(None)
    return request.processor if request else str(jax.local_devices(backend="rocm")[device].compute_capability)


def _capability(device: int) -> int:
    """jax-triton keeps its compiled kernels by this number, so each processor needs its own."""
    return int(_processor(device).removeprefix("gfx"), 16)


def _no_metadata(*_: Any) -> NoReturn:
    raise NotImplementedError("pjrt-rocm does not keep the `serialized_metadata` of a Triton call")


STAND_INS = {
    "TritonKernel": _Kernel,
    "TritonKernelCall": _Launch,
    "TritonAutotunedKernelCall": _Choice,
    "create_array_parameter": _Array,
    "create_scalar_parameter": _scalar,
    "get_arch_details": _processor,
    "get_compute_capability": _capability,
    "get_serialized_metadata": _no_metadata,
}


def _buffer_order(params: dict[str, Any], operands: int, results: int) -> Sequence[int]:
    """The number of the buffer that each of the kernel's pointers is. From jax-triton 0.4, a tree holds their order."""
    if "in_tree" not in params:
        return range(operands + results)
    leaves = jax.tree.leaves(params["in_tree"].unflatten(range(operands)), lambda it: hasattr(it, "ordinal"))
    return [operands + leaf.ordinal if hasattr(leaf, "ordinal") else leaf for leaf in leaves]


def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Has jax-triton lower the call for each processor. The last of its custom calls stays, and becomes ours."""
    if params.get("custom_call_target_name", PRIMITIVE) != PRIMITIVE:
        raise NotImplementedError("on rocm, a Triton call cannot have a `custom_call_target_name` of its own")
    buffers = _buffer_order(params, len(operands), len(ctx.avals_out))
    devices = _jax_private.program_devices() or jax.devices("rocm")
    block: Any = ir.InsertionPoint.current.block
    targets: dict[str, Any] = {}
    for processor in sorted({device.compute_capability for device in devices}):
        if targets:
            block.operations[len(block.operations) - 1].erase()
        request = _Request(processor)
        token = _request.set(request)
        try:
            # The capability is that of NVIDIA's GPUs.
            results = _jax_private.platform_rule(primitive, ctx, *operands, **params | {"compute_capability": None})
        finally:
            _request.reset(token)
        if not request.candidates:
            raise NotImplementedError("Triton kernels cannot run on rocm while NVIDIA's plugin is installed")
        candidates = enumerate(request.candidates)
        targets[processor] = {str(number): launch.attributes(text, buffers) for number, (launch, text) in candidates}
    call = block.operations[len(block.operations) - 1]
    name = params["name"] or request.candidates[0][0].kernel.symbol
    call.attributes["call_target_name"] = ir.StringAttr.get(_TARGET)
    call.attributes["api_version"] = mlir.i32_attr(1)
    call.attributes["backend_config"] = ir.StringAttr.get("")
    call.attributes["mhlo.backend_config"] = mlir.ir_attribute({"name": name, "targets": targets})
    return results
