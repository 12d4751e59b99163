"""The names by which linear algebra reaches our compiler, and the few factorisations that run on the host.

The names are those of AMD's plugin, with its layouts, wherever that has one for the whole of a primitive.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from pjrt_rocm._jax_private import Rule, generic_rule, is_exporting

CUSTOM_CALLS = ("hipsolver_ormqr_ffi", "hipsparse_gtsv2_ffi", "hip_tridiagonal_solve_perturbed")
"""Those that `jax.export` does not know to be stable."""


def _call(name: str, ctx: Any, operands: Sequence[Any], results: Sequence[Any], **attributes: Any) -> list[Any]:
    """Calls one of AMD's libraries by name. Those take their matrices column by column."""
    rank = max(array.ndim for array in ctx.avals_in)
    column_major = (rank - 2, rank - 1, *reversed(range(rank - 2)))

    def layouts(arrays: Sequence[Any]) -> list[Any]:
        return [column_major if array.ndim == rank else None for array in arrays]

    rule = jax.ffi.ffi_lowering(name, operand_layouts=layouts(ctx.avals_in), result_layouts=layouts(results))
    return list(rule(ctx.replace(avals_out=list(results)), *operands, **attributes))


def _info(matrices: Any) -> Any:
    """The type of LAPACK's report. It is never read here, since the compiler gives NaN where it would have one."""
    return jax.core.ShapedArray(matrices.shape[:-2], np.int32)


def _subset(subset_by_index: tuple[int, int], count: int) -> slice:
    start, stop = subset_by_index
    if not 0 <= start < stop <= count:
        raise ValueError(
            f"subset_by_index must be a range within (0, {count}) that is not empty, not {subset_by_index}"
        )
    return slice(start, stop)


def _lu(primitive: Primitive, ctx: Any, matrix: Any) -> Any:
    return jax.ffi.ffi_lowering("LuDecomposition")(ctx, matrix)


def _eigh(primitive: Primitive, ctx: Any, matrix: Any, *, lower: bool, subset_by_index: Any, **params: Any) -> Any:
    (a,) = ctx.avals_in
    if subset_by_index in (None, (0, a.shape[-1])):
        results = [*ctx.avals_out, _info(a)]
        return _call("hipsolver_syevd_ffi", ctx, [matrix], results, lower=lower, algorithm=np.uint8(0))[:2]
    kept = _subset(subset_by_index, a.shape[-1])

    def some(a: jax.Array) -> list[jax.Array]:
        return [x[..., kept] for x in jax.lax.linalg.eigh(a, lower=lower, symmetrize_input=False)]

    return mlir.lower_fun(some, multiple_results=True)(ctx, matrix)


def _svd(primitive: Primitive, ctx: Any, matrix: Any, *, subset_by_index: Any, **params: Any) -> Any:
    (a,) = ctx.avals_in
    short_side = jax.core.min_dim(*a.shape[-2:])
    if subset_by_index in (None, (0, short_side)):
        values, *vectors = ctx.avals_out
        results = [a, values, *(vectors or [jax.core.ShapedArray((), a.dtype)] * 2), _info(a)]
        flags = {name: params[name] for name in ("full_matrices", "compute_uv")}
        return _call("hipsolver_gesdd_ffi", ctx, [matrix], results, transposed=False, **flags)[1 : 2 + len(vectors)]
    kept = _subset(subset_by_index, short_side)

    def some(a: jax.Array) -> list[jax.Array]:
        if not params["compute_uv"]:
            return [jax.lax.linalg.svd(a, compute_uv=False)[..., kept]]
        left, values, right = jax.lax.linalg.svd(a, full_matrices=False)
        return [values[..., kept], left[..., kept], right[..., kept, :]]

    return mlir.lower_fun(some, multiple_results=True)(ctx, matrix)


def _tridiagonal_solve(primitive: Primitive, ctx: Any, *operands: Any, perturb_singular: bool = False) -> Any:
    name = "hip_tridiagonal_solve_perturbed" if perturb_singular else "hipsparse_gtsv2_ffi"
    return _call(name, ctx, operands, ctx.avals_out)


def _on_host(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Calls back to JAX's CPU backend, for the few factorisations that have no good form on a GPU."""
    if "implementation" in params:
        params["implementation"] = None

    def compute(*arrays: np.ndarray) -> Any:
        results = primitive.bind(*jax.device_put(arrays, jax.devices("cpu")[0]), **params)
        return results if primitive.multiple_results else [results]

    types = ctx.avals_in, ctx.avals_out
    return mlir.emit_python_callback(ctx, compute, None, operands, *types, has_side_effect=False)[0]


def _sparse_solve(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """An exported program cannot call the host, so it has the whole matrix."""
    if not is_exporting(ctx):
        return _on_host(primitive, ctx, *operands, **params)

    def solve_densely(data: jax.Array, columns: jax.Array, row_starts: jax.Array, b: jax.Array) -> jax.Array:
        rows = jnp.searchsorted(row_starts, jnp.arange(data.size), side="right") - 1
        return jnp.linalg.solve(jnp.zeros((b.size, b.size), data.dtype).at[rows, columns].add(data), b)

    return mlir.lower_fun(solve_densely, multiple_results=False)(ctx, *operands)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("cholesky", "geqrf", "householder_product"), generic_rule),
    **dict.fromkeys(("eig", "schur", "hessenberg", "geqp3"), _on_host),
    "lu": _lu,
    "eigh": _eigh,
    "svd": _svd,
    "tridiagonal_solve": _tridiagonal_solve,
    "spsolve": _sparse_solve,
}
