"""How primitives reach our compiler, where JAX's own rule for `rocm` would call one of AMD's libraries, or XLA."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from pjrt_rocm import _buffer_callback, _callbacks, _jax_private, _linalg, _pallas, _partitioning, _rnn, _triton
from pjrt_rocm._jax_private import Rule, generic_rule


def _lstm(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    reserve = ctx.avals_out[-1]

    def forward(*arrays: jax.Array) -> list[jax.Array]:
        return [*_rnn.lstm(*arrays, **params), jnp.zeros(reserve.shape, reserve.dtype)]

    return mlir.lower_fun(forward, multiple_results=True)(ctx, *operands)


def _lstm_gradients(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    return mlir.lower_fun(_rnn.lstm_gradients, multiple_results=True)(ctx, *operands, **params)


def _asks_for_bfloat16(ctx: Any, precision: Any) -> bool:
    """JAX turns `bfloat16` into `Precision.DEFAULT`, which stays f32 here. Only its setting tells the two apart."""
    is_single = all(array.dtype == np.float32 for array in (*ctx.avals_in, *ctx.avals_out))
    is_asked = jax.config.jax_default_matmul_precision in ("bfloat16", "fastest")  # type: ignore[attr-defined]
    return is_single and is_asked and precision == (jax.lax.Precision.DEFAULT,) * 2


def _product(rule: Rule) -> Rule:
    def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
        if not _asks_for_bfloat16(ctx.replace(avals_in=ctx.avals_in[:2]), params["precision"]):
            return rule(primitive, ctx, *operands, **params)

        def in_bfloat16(lhs: jax.Array, rhs: jax.Array, *rest: jax.Array) -> Any:
            narrow = lhs.astype(jnp.bfloat16), rhs.astype(jnp.bfloat16)
            return primitive.bind(*narrow, *rest, **(params | {"preferred_element_type": np.dtype(np.float32)}))

        return mlir.lower_fun(in_bfloat16, multiple_results=False)(ctx, *operands)

    return lower


def _ragged_dot(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """As one masked product, in which the compiler finds the groups. JAX's own rule has a product for each."""
    return mlir.lower_fun(_jax_private.dense_ragged_dot, multiple_results=False)(ctx, *operands, **params)


def _pallas_call(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    rule = generic_rule if params["interpret"] else _jax_private.unsharded(_pallas.lower)
    return rule(primitive, ctx, *operands, **params)


def _inspect_sharding(primitive: Primitive, ctx: Any, value: Any, **params: Any) -> Any:
    """The compiler cannot call Python, so it writes the sharding into the program, whose first run reports it."""
    report = _jax_private.sharding_reporter(primitive, ctx, value, **params)
    if report is None:
        return []
    table, indices = _jax_private.tile_indices(ctx, value, ctx.avals_in[0])
    callback = _callbacks.once(lambda indices: report(np.asarray(indices)))
    tell = mlir.lower_fun(lambda indices: jax.debug.callback(callback, indices) or [], multiple_results=True)
    return tell(ctx.replace(avals_in=[table]), indices)


def _sparse_product(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """JAX has only hipSPARSE's rule for these four."""

    def multiply(data: jax.Array, first: jax.Array, second: jax.Array, dense: jax.Array) -> jax.Array:
        from jax.experimental import sparse

        is_coo = primitive.name.startswith("coo")
        matrix = (sparse.COO if is_coo else sparse.CSR)((data, first, second), shape=params["shape"])
        return (matrix.T if params["transpose"] else matrix) @ dense

    return mlir.lower_fun(multiply, multiple_results=False)(ctx, *operands)


_GENERIC = (
    *("fft", "lgamma", "digamma", "select_and_scatter_add", "select_and_gather_add"),
    *("bcoo_dot_general", "bcsr_dot_general"),
    *("coo_todense", "coo_fromdense", "coo_matvec", "coo_matmat"),
    *("csr_todense", "csr_fromdense", "csr_matvec", "csr_matmat"),
)

RULES: dict[str, Rule] = {
    **dict.fromkeys(_GENERIC, generic_rule),
    **{name: _jax_private.unsharded(rule) for name, rule in _linalg.RULES.items()},
    **_linalg.ON_HOST,
    **dict.fromkeys(("coo_spmv", "coo_spmm", "csr_spmv", "csr_spmm"), _sparse_product),
    "rnn_fwd": _jax_private.unsharded(_lstm),
    "rnn_bwd": _jax_private.unsharded(_lstm_gradients),
    "dot_general": _product(generic_rule),
    "conv_general_dilated": _product(_jax_private.gpu_rule),
    "ragged_dot_general": _product(_ragged_dot),
    "buffer_callback": _buffer_callback.lower,
    _triton.PRIMITIVE: _triton.lower,
    "pallas_call": _pallas_call,
    "mpmd_map": _pallas.refuse_mesh_kernel,
    "custom_partitioning": _partitioning.lower,
    "inspect_sharding": _inspect_sharding,
}
