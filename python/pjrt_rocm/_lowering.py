"""How primitives reach our compiler, where JAX's own rule for `rocm` would call one of AMD's libraries, or XLA."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from pjrt_rocm import _callbacks, _jax_private, _rnn, _svd, _tridiagonal
from pjrt_rocm._jax_private import Rule, generic_rule, tpu_rule


def _subset(subset_by_index: tuple[int, int] | None, count: int) -> slice:
    if subset_by_index is None:
        return slice(None)
    start, stop = subset_by_index
    if not 0 <= start < stop <= count:
        raise ValueError(
            f"subset_by_index must be a range within (0, {count}) that is not empty, not {subset_by_index}"
        )
    return slice(start, stop)


def _eigh(primitive: Primitive, ctx: Any, matrix: Any, *, subset_by_index: Any, **params: Any) -> Any:
    """Always by Jacobi's method. JAX's QDWH may never finish, even on a finite matrix."""
    side = ctx.avals_in[0].shape[-1]
    if subset_by_index in (None, (0, side)):
        params["algorithm"] = jax.lax.linalg.EighImplementation.JACOBI
        return tpu_rule(primitive, ctx, matrix, subset_by_index=None, **params)
    kept = _subset(subset_by_index, side)

    def some(a: jax.Array) -> list[jax.Array]:
        return [x[..., kept] for x in jax.lax.linalg.eigh(a, lower=params["lower"], symmetrize_input=False)]

    return mlir.lower_fun(some, multiple_results=True)(ctx, matrix)


def _singular_values(primitive: Primitive, ctx: Any, matrix: Any, **params: Any) -> Any:
    short_side = min(ctx.avals_in[0].shape[-2:])
    if short_side == 0:
        return generic_rule(primitive, ctx, matrix, **(params | {"algorithm": None}))
    subset_by_index = params["subset_by_index"]
    kept = _subset(None if subset_by_index == (0, short_side) else subset_by_index, short_side)

    def some(a: jax.Array) -> list[jax.Array]:
        values, *vectors = _svd.decompose(a, full_matrices=params["full_matrices"], compute_uv=params["compute_uv"])
        if not vectors:
            return [values[..., kept]]
        return [values[..., kept], vectors[0][..., kept], vectors[1][..., kept, :]]

    return mlir.lower_fun(some, multiple_results=True)(ctx, matrix)


def _tridiagonal_solve(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    return mlir.lower_fun(_tridiagonal.solve, multiple_results=False)(ctx, *operands, **params)


def _sparse_solve(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    def solve_densely(data: jax.Array, columns: jax.Array, row_starts: jax.Array, b: jax.Array) -> jax.Array:
        rows = jnp.searchsorted(row_starts, jnp.arange(data.size), side="right") - 1
        return jnp.linalg.solve(jnp.zeros((b.size, b.size), data.dtype).at[rows, columns].add(data), b)

    return mlir.lower_fun(solve_densely, multiple_results=False)(ctx, *operands)


def _lstm(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    reserve = ctx.avals_out[-1]

    def forward(*arrays: jax.Array) -> list[jax.Array]:
        return [*_rnn.lstm(*arrays, **params), jnp.zeros(reserve.shape, reserve.dtype)]

    return mlir.lower_fun(forward, multiple_results=True)(ctx, *operands)


def _lstm_gradients(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    return mlir.lower_fun(_rnn.lstm_gradients, multiple_results=True)(ctx, *operands, **params)


def _on_host(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Calls back to JAX's CPU backend, for the few factorisations that have no good form on a GPU."""
    if "implementation" in params:
        params["implementation"] = None

    def compute(*arrays: np.ndarray) -> Any:
        return primitive.bind(*jax.device_put(arrays, jax.devices("cpu")[0]), **params)

    types = ctx.avals_in, ctx.avals_out
    return mlir.emit_python_callback(ctx, compute, None, operands, *types, has_side_effect=False)[0]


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


def _pallas(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    if params["interpret"]:
        return generic_rule(primitive, ctx, *operands, **params)
    # The compiler refuses this call with advice. JAX's rule would often fail first, with none.
    return jax.ffi.ffi_lowering("__gpu$xla.gpu.triton", has_side_effect=True)(ctx, *operands)


def _custom_partitioning(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """The function is plain JAX, or it would be refused anyway, so the compiler partitions it like any other."""
    return mlir.lower_fun(jaxpr_as_fun(params["call"]), multiple_results=True)(ctx, *operands)


def _inspect_sharding(primitive: Primitive, ctx: Any, value: Any, **params: Any) -> Any:
    """The compiler cannot call Python, so it writes the sharding into the program, whose first run reports it."""
    report = _jax_private.sharding_reporter(primitive, ctx, value, **params)
    if report is None:
        return []
    # An array of keys has more dimensions in the program than in JAX.
    table = jax.core.ShapedArray((_jax_private.device_count(ctx), value.type.rank), np.int32)
    (indices,) = jax.ffi.ffi_lowering("TileIndices")(ctx.replace(avals_out=[table]), value)
    callback = _callbacks.once(lambda indices: report(np.asarray(indices)))
    tell = mlir.lower_fun(lambda indices: jax.debug.callback(callback, indices) or [], multiple_results=True)
    return tell(ctx.replace(avals_in=[table]), indices)


_GENERIC = (
    *("fft", "lgamma", "digamma", "threefry2x32", "select_and_scatter_add", "select_and_gather_add"),
    *("bcoo_dot_general", "bcsr_dot_general"),
    *("coo_todense", "coo_fromdense", "coo_matvec", "coo_matmat"),
    *("csr_todense", "csr_fromdense", "csr_matvec", "csr_matmat"),
)

_LINEAR_ALGEBRA: dict[str, Rule] = {
    **dict.fromkeys(("cholesky", "geqrf", "householder_product", "ormqr", "lu_pivots_to_permutation"), generic_rule),
    **dict.fromkeys(("eig", "schur", "hessenberg", "tridiagonal", "geqp3"), _on_host),
    "lu": tpu_rule,
    "eigh": _eigh,
    "svd": _singular_values,
    "tridiagonal_solve": _tridiagonal_solve,
    "spsolve": _sparse_solve,
}

RULES: dict[str, Rule] = {
    **dict.fromkeys(_GENERIC, generic_rule),
    **{name: _jax_private.unsharded(rule) for name, rule in _LINEAR_ALGEBRA.items()},
    "rnn_fwd": _jax_private.unsharded(_lstm),
    "rnn_bwd": _jax_private.unsharded(_lstm_gradients),
    "dot_general": _product(generic_rule),
    "conv_general_dilated": _product(_jax_private.gpu_rule),
    "ragged_dot_general": _product(_ragged_dot),
    "pallas_call": _pallas,
    "custom_partitioning": _custom_partitioning,
    "inspect_sharding": _inspect_sharding,
}
