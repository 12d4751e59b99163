"""LAPACK's kind of test: hard matrices, and each factorisation's errors as multiples of `n * eps`."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from harness import gpu, random, run_on
from jax import lax

KINDS = ("normal", "graded", "clustered", "low rank", "twin columns", "scaled rows", "tiny", "huge", "diagonal", "zero")


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def with_values(values, shape, dtype, hermitian=False):
    """A matrix with these singular values, or these eigenvalues."""
    wide = np.result_type(dtype, np.float64)
    left, right = (np.linalg.qr(random((side, len(values)), wide, seed))[0] for seed, side in enumerate(shape))
    return left * values @ adjoint(left if hermitian else right)


def matrix(kind, shape, dtype, hermitian=False):
    limits, n = np.finfo(dtype), min(shape)
    eps, steps = float(limits.eps), np.arange(n)
    signs = (-1) ** (steps * hermitian)
    a = random(shape, np.result_type(dtype, np.float64))
    match kind:
        case "graded":
            a = with_values(signs * eps ** (steps / n), shape, dtype, hermitian)
        case "clustered":
            a = with_values(np.where(steps % 3, 1 + steps * eps, eps * signs), shape, dtype, hermitian)
        case "low rank":
            a = with_values(signs * (steps < 3.0), shape, dtype, hermitian)
        case "twin columns":
            a = a[:, np.arange(shape[1]) // 2][np.arange(shape[0]) // (1 + hermitian)]
        case "scaled rows":
            scales = eps ** np.linspace(2, 0, shape[0])
            a = scales[:, None] * a * (scales if hermitian else 1)
        case "tiny":
            a *= float(limits.tiny) / eps
        case "huge":
            a *= float(limits.max) / max(shape) / 64
        case "diagonal":
            a = np.eye(*shape) * (np.arange(shape[1]) % 5)
        case "zero":
            a *= 0
    return (a / 2 + adjoint(a) / 2 if hermitian else a).astype(dtype)


def matrices(kinds, shape, dtype, hermitian=False):
    return np.stack([matrix(kind, shape, dtype, hermitian) for kind in kinds])


def positive_definite(kinds, n, dtype):
    """Each is shifted just clear of singularity."""
    a = matrices(kinds, (n, n), dtype, hermitian=True)
    scaled, units = normalized(a)
    values = np.linalg.eigvalsh(scaled)
    shifts = np.maximum(-values[:, 0], 0) + n * float(np.finfo(dtype).eps) * (1 + np.abs(values).max(-1))
    return ((scaled + shifts[:, None, None] * np.eye(n)) * units).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.result_type(x.dtype, np.float64))


def normalized(a):
    """In double precision and near 1, and the powers of four that took them there."""
    units = 4.0 ** (np.frexp(np.abs(wide(a)).max((-2, -1), keepdims=True))[1] // 2)
    return wide(a) / units, units


def norm(a):
    return np.abs(a).sum(-2).max(-1)


def ratio(error, reference, a):
    """One number for each matrix of `a`."""
    return norm(error) / np.maximum(reference, 1e-300) / max(a.shape[-2:]) / float(np.finfo(a.dtype).eps)


def orthogonality(q, a):
    return ratio(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), 1, a)


def results(function, *arguments, device=None):
    return jax.tree.map(np.asarray, run_on(device or gpu(), function, *arguments))


def cholesky(kinds, shape, dtype, device=None):
    a = positive_definite(kinds, shape[0], dtype)
    both = lambda a, b: (lax.linalg.cholesky(a, symmetrize_input=False), jax.scipy.linalg.cholesky(b))  # noqa: E731
    unread = np.triu(np.full(a.shape, np.nan, dtype), 1)
    lower, upper = results(both, a + unread, a + adjoint(unread), device=device)
    scaled, units = normalized(a)
    factors = {"lower": wide(lower) / units**0.5, "upper": adjoint(wide(upper)) / units**0.5}
    return {name: ratio(x @ adjoint(x) - scaled, norm(scaled), a) for name, x in factors.items()}


def lu(kinds, shape, dtype, device=None):
    a = matrices(kinds, shape, dtype)
    packed, pivots, permutation = results(lax.linalg.lu, a, device=device)
    scaled, units = normalized(a)
    steps = min(shape)
    lower = np.tril(wide(packed), -1)[..., :steps] + np.eye(shape[0], steps)
    upper = np.triu(wide(packed))[:, :steps] / units
    for kind, own, order, one in zip(kinds, pivots, permutation, a, strict=True):
        rows = np.arange(shape[0])
        for step, pivot in enumerate(own):
            rows[[step, pivot]] = rows[[pivot, step]]
        np.testing.assert_array_equal(order, rows)
        # In single precision, rounding decides between some rows of a large matrix.
        if kind in ("diagonal", "zero") or (kind in ("normal", "tiny", "huge") and np.finfo(dtype).bits == 64):
            np.testing.assert_array_equal(own, scipy.linalg.get_lapack_funcs("getrf", [one])(one)[1])
    assert np.abs(lower).max() <= (2**0.5 if np.iscomplexobj(a) else 1) * (1 + 4 * np.finfo(dtype).eps)
    permuted = np.take_along_axis(scaled, permutation[..., None], 1)
    return {"residual": ratio(lower @ upper - permuted, norm(scaled), a)}


def qr(kinds, shape, dtype, device=None):
    a = matrices(kinds, shape, dtype)
    q, r = results(jnp.linalg.qr, a, device=device)
    scaled, units = normalized(a)
    residual = wide(q) @ (wide(r) / units) - scaled
    return {"residual": ratio(residual, norm(scaled), a), "orthogonality": orthogonality(q, a)}


def triangular_solve(kinds, shape, dtype, device=None):
    """The triangles are Cholesky factors, and `shape` is that of the right-hand sides."""
    scaled, units = normalized(positive_definite(kinds, shape[0], dtype))
    a = (np.linalg.cholesky(scaled) * units**0.5).astype(dtype)
    b = random((len(kinds), *shape), dtype)

    def both(a, b):
        return [lax.linalg.triangular_solve(a, b, left_side=True, lower=True, transpose_a=flag) for flag in (0, 1)]

    found = results(both, a + np.triu(np.full(a.shape, np.nan, dtype), 1), b, device=device)
    systems = {"lower": wide(a), "transposed": wide(a).swapaxes(1, 2)}
    return {
        name: ratio(system @ wide(x) - b, norm(system) * norm(wide(x)), a)
        for (name, system), x in zip(systems.items(), found, strict=True)
    }


def eigh(kinds, shape, dtype, device=None):
    a = matrices(kinds, (shape[0],) * 2, dtype, hermitian=True)
    values, vectors = results(lambda a: jnp.linalg.eigh(a, symmetrize_input=False), a, device=device)
    assert (np.diff(values) >= 0).all()
    scaled, units = normalized(a)
    residual = wide(vectors) * (values[:, None] / units) @ adjoint(wide(vectors)) - scaled
    return {"residual": ratio(residual, norm(scaled), a), "orthogonality": orthogonality(vectors, a)}


def svd(kinds, shape, dtype, device=None):
    a = matrices(kinds, shape, dtype)
    u, s, vh = results(lambda a: jnp.linalg.svd(a, full_matrices=False), a, device=device)
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    scaled, units = normalized(a)
    residual = wide(u) * (s[:, None] / units) @ wide(vh) - scaled
    bases = {"left": orthogonality(u, a), "right": orthogonality(adjoint(vh), a)}
    return {"residual": ratio(residual, norm(scaled), a), **bases}
