"""The singular value decomposition by one-sided Jacobi rotations.

A QR factorisation leaves a square matrix, whose columns the compiler rotates until they are orthogonal.
Their lengths are the singular values. A second QR factorisation normalises them, and completes the basis where
some are zero.
"""

import jax
import jax.numpy as jnp

CUSTOM_CALL = "OrthogonalizeColumns"


def _adjoint(x: jax.Array) -> jax.Array:
    return x.mT.conj()


def decompose(a: jax.Array, *, full_matrices: bool, compute_uv: bool) -> list[jax.Array]:
    """Computes `jax.lax.linalg.svd_p`: the values, then the left and the adjoint of the right vectors."""
    rows, columns = a.shape[-2:]
    if rows < columns:
        values, *vectors = decompose(_adjoint(a), full_matrices=full_matrices, compute_uv=compute_uv)
        return [values, *map(_adjoint, reversed(vectors))]

    # Scaling by a power of two is exact, and keeps the squares in range.
    largest = jnp.abs(a).max((-2, -1), keepdims=True)
    exponent = jnp.frexp(largest)[1]
    limit = jnp.finfo(a.dtype).maxexp - 2
    scale = jnp.ldexp(jnp.ones((), a.real.dtype), jnp.clip(exponent, -limit, limit))
    # One infinity makes the whole matrix NaN, and so every result.
    square = a * jnp.where(jnp.isfinite(largest), 1 / scale, jnp.nan).astype(a.dtype)
    if rows > columns:
        basis, triangle = jax.lax.linalg.qr(square, full_matrices=full_matrices)
        square = triangle[..., :columns, :]

    shape = jax.ShapeDtypeStruct(square.shape, square.dtype)
    rotated, right = jax.ffi.ffi_call(CUSTOM_CALL, [shape, shape])(square)
    lengths = jnp.linalg.norm(rotated, axis=-2)
    values, order = jax.lax.top_k(lengths, columns)
    values *= scale[..., 0]
    if not compute_uv:
        return [values]

    rotated, right = (
        jnp.take_along_axis(x, order[..., None, :], -1, mode="promise_in_bounds") for x in (rotated, right)
    )
    left, nearly_diagonal = jax.lax.linalg.qr(rotated)
    left = jnp.where(jnp.diagonal(nearly_diagonal, 0, -2, -1).real[..., None, :] < 0, -left, left)
    if rows > columns:
        spanning = jnp.matmul(basis[..., :columns], left, precision="highest")
        left = jnp.concatenate([spanning, basis[..., columns:]], -1)
    return [values, left, _adjoint(right)]
