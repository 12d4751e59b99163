"""The names by which linear algebra reaches our compiler, and the few factorisations that run on the host.

An export has the calls of AMD's plugin, which the compiler knows too. They are the ones that JAX keeps stable, and the
export then runs on either plugin.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from pjrt_rocm._jax_private import Rule, generic_rule, is_exporting, unless_exported, unsharded
from pjrt_rocm._partitioning import along_batch

CUSTOM_CALLS = ("hipsolver_ormqr_ffi", "Gtsv")
"""Those in exports that JAX does not know to be stable."""


def _call(name: str, *flags: str) -> Rule:
    """The rule that writes a custom call, with those of the primitive's parameters."""

    def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
        return jax.ffi.ffi_lowering(name)(ctx, *operands, **{flag: bool(params.get(flag)) for flag in flags})

    return lower


def _subset(subset_by_index: tuple[int, int], count: int) -> slice:
    start, stop = subset_by_index
    if not 0 <= start < stop <= count:
        raise ValueError(
            f"subset_by_index must be a range within (0, {count}) that is not empty, not {subset_by_index}"
        )
    return slice(start, stop)


def _eigh(primitive: Primitive, ctx: Any, matrix: Any, *, lower: bool, subset_by_index: Any, **params: Any) -> Any:
    (a,) = ctx.avals_in
    if subset_by_index in (None, (0, a.shape[-1])):
        params |= {"lower": lower, "subset_by_index": None, "algorithm": None}
        return unless_exported(_call("Syevd", "lower"))(primitive, ctx, matrix, **params)
    kept = _subset(subset_by_index, a.shape[-1])

    def some(a: jax.Array) -> list[jax.Array]:
        return [x[..., kept] for x in jax.lax.linalg.eigh(a, lower=lower, symmetrize_input=False)]

    return mlir.lower_fun(some, multiple_results=True)(ctx, matrix)


def _svd(primitive: Primitive, ctx: Any, matrix: Any, *, subset_by_index: Any, **params: Any) -> Any:
    (a,) = ctx.avals_in
    short_side = jax.core.min_dim(*a.shape[-2:])
    if subset_by_index in (None, (0, short_side)):
        kinds = jax.lax.linalg.SvdAlgorithm
        # AMD's rule has no stable call for some algorithms, and for others it compares sides that may be symbolic.
        if params.get("algorithm") not in (kinds.QR, kinds.JACOBI) or any(map(jax.export.is_symbolic_dim, a.shape)):
            params["algorithm"] = kinds.DIVIDE_AND_CONQUER
        rule = unless_exported(_call("Gesvd", "full_matrices", "compute_uv"))
        return rule(primitive, ctx, matrix, subset_by_index=None, **params)
    kept = _subset(subset_by_index, short_side)

    def some(a: jax.Array) -> list[jax.Array]:
        if not params["compute_uv"]:
            return [jax.lax.linalg.svd(a, compute_uv=False)[..., kept]]
        left, values, right = jax.lax.linalg.svd(a, full_matrices=False)
        return [values[..., kept], left[..., kept], right[..., kept, :]]

    return mlir.lower_fun(some, multiple_results=True)(ctx, matrix)


def _on_host(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Calls back to JAX's CPU backend, for the few factorisations that have no good form on a GPU."""
    if "implementation" in params:
        params["implementation"] = None

    def compute(*arrays: np.ndarray) -> Any:
        results = primitive.bind(*jax.device_put(arrays, jax.devices("cpu")[0]), **params)
        return results if primitive.multiple_results else [results]

    types = ctx.avals_in, ctx.avals_out
    return mlir.emit_python_callback(ctx, compute, None, operands, *types, has_side_effect=False)[0]


ON_HOST: dict[str, Rule] = dict.fromkeys(("eig", "schur", "hessenberg", "geqp3"), along_batch(unsharded(_on_host)))


def _sparse_solve(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """An exported program cannot call the host, so it has the whole matrix."""
    if not is_exporting(ctx):
        return _on_host(primitive, ctx, *operands, **params)

    def solve_densely(data: jax.Array, columns: jax.Array, row_starts: jax.Array, b: jax.Array) -> jax.Array:
        rows = jnp.searchsorted(row_starts, jnp.arange(data.size), side="right") - 1
        return jnp.linalg.solve(jnp.zeros((b.size, b.size), data.dtype).at[rows, columns].add(data), b)

    return mlir.lower_fun(solve_densely, multiple_results=False)(ctx, *operands)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("cholesky", "geqrf", "householder_product"), unless_exported(generic_rule)),
    "lu": unless_exported(_call("LuDecomposition")),
    "lu_pivots_to_permutation": unless_exported(_call("PivotsToPermutation")),
    "ormqr": unless_exported(_call("Ormqr", "left", "transpose")),
    "tridiagonal": unless_exported(_call("Sytrd", "lower")),
    "eigh": _eigh,
    "svd": _svd,
    "tridiagonal_solve": _call("Gtsv", "perturb_singular"),
    "spsolve": _sparse_solve,
}
