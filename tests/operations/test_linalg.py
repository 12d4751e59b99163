"""Factorisations and solves: in LDS, and by blocked algorithms. `test_linalg_accuracy.py` has the hard matrices."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, assert_close, check, count, gpu, isolated, on, random, run_on
from jax import lax
from lapack import adjoint

SQUARES = [((37, 5, 5), np.float32), ((2, 33, 33), np.complex64), ((60, 60), np.complex128), ((135, 135), np.float32)]
OBLONGS = [((9, 7, 3), np.float64), ((2, 4, 20), np.complex64), ((400, 35), np.float32), ((34, 200), np.complex64)]


def positive_definite(shape, dtype=np.float32):
    x = random(shape, dtype)
    return x @ adjoint(x) / shape[-1] + np.eye(shape[-1], dtype=dtype)


def roundoff(shape, dtype):
    """What a factorisation of standard normal numbers may differ by."""
    return 10 * max(shape[-2:]) * np.finfo(dtype).eps


@pytest.mark.once
@pytest.mark.parametrize(("shape", "dtype"), SQUARES)
def test_cholesky(shape, dtype, x64):
    # The bare primitive, which leaves the upper triangle as it was.
    check(lax.linalg.cholesky_p.bind, positive_definite(shape, dtype))


@pytest.mark.once
@pytest.mark.parametrize("n", [4, 130])
def test_cholesky_gives_nan_where_not_positive_definite(n):
    a = positive_definite((2, n, n))
    a[1, 2, 2] = -1
    factors = np.asarray(check(jnp.linalg.cholesky, a))
    assert np.isfinite(factors[0]).all() and np.isnan(factors[1, 0, 0])


@pytest.mark.once
@pytest.mark.parametrize(("shape", "dtype"), SQUARES)
def test_triangular_solve(shape, dtype, x64):
    a = np.linalg.cholesky(positive_definite(shape, dtype)) + np.triu(np.full(shape, np.nan, dtype), 1)
    check(
        lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=True), a, random((*shape[:-1], 19), dtype)
    )


def test_each_form_of_triangular_solve():
    def solve(a, b):
        flags = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
        forms = [{flag: bool(form >> i & 1) for i, flag in enumerate(flags)} for form in (0, 5, 14, 19, 28, 31)]
        return [lax.linalg.triangular_solve(a, b, **form) for form in forms]

    check(solve, positive_definite((2, 4, 4), np.complex64), random((2, 4, 4), np.complex64, seed=1))


@pytest.mark.once
@on(*WAVE_SIZES)
@pytest.mark.parametrize(("shape", "dtype"), SQUARES + OBLONGS)
def test_lu(device, shape, dtype, x64):
    check(lax.linalg.lu, random(shape, dtype), tolerance=roundoff(shape, dtype))


def test_lu_of_a_singular_matrix():
    check(lambda a: (lax.linalg.lu(a), jnp.linalg.slogdet(a)), np.array([[0, 1, 2], [0, 2, 4], [0, 4, 1]], np.float32))


@pytest.mark.once
@pytest.mark.parametrize(("shape", "dtype"), SQUARES + OBLONGS)
def test_qr(shape, dtype, x64):
    check(jnp.linalg.qr, random(shape, dtype), tolerance=roundoff(shape, dtype))


def test_qr_of_extreme_and_empty_columns():
    a = random((3, 6, 3)) * np.array([1e30, 1e-30, 1], np.float32)[:, None, None]
    a[2, :, 1] = 0
    check(lambda a: jnp.linalg.qr(a, mode="complete")[0], a)


@pytest.mark.parametrize(("shape", "dtype"), [((9, 3, 3), "f"), ((2, 12, 12), "F"), ((1, 1), "f"), ((41, 41), "D")])
def test_eigh(shape, dtype, x64):
    a = random(shape, np.dtype(dtype))
    a += adjoint(a)
    values, vectors = map(np.asarray, run_on(gpu(), jnp.linalg.eigh, a))
    bound = roundoff(shape, dtype)
    assert_close(values, np.linalg.eigvalsh(a), bound)
    assert_close(a @ vectors, vectors * values[..., None, :], bound)
    assert_close(adjoint(vectors) @ vectors, np.broadcast_to(np.eye(shape[-1], dtype=dtype), shape), bound)


@pytest.mark.parametrize(("shape", "dtype"), [((4, 9, 5), "f"), ((4, 3, 8), "D")])
def test_svd_of_any_rank_and_scale(shape, dtype, x64):
    a = random(shape, np.dtype(dtype))
    a[1], a[2, :, 1:], a[3] = 0, a[2, :, :1], a[3] * 1e30
    u, s, vh = map(np.asarray, run_on(gpu(), jnp.linalg.svd, a))
    scales, rank = np.array([1, 1, 1, 1e30], s.dtype)[:, None], s.shape[-1]
    assert_close(s / scales, np.linalg.svd(a, compute_uv=False) / scales)
    assert_close((u[..., :rank] * (s / scales)[:, None]) @ vh[:, :rank], a / scales[..., None])
    for basis in (u, vh):
        assert_close(adjoint(basis) @ basis, np.broadcast_to(np.eye(basis.shape[-1], dtype=dtype), basis.shape))


def extended(x):
    """In a type in which the checks neither round nor underflow."""
    return np.asarray(x, np.result_type(x.dtype, np.longdouble))


def assert_orthonormal(basis, bound):
    assert np.abs(adjoint(basis) @ basis - np.eye(basis.shape[-1])).max() <= bound


def assert_eigenpairs(a, values, vectors):
    """The errors of one matrix are within `n * eps` of its norm, or are those of rounding to denormals."""
    limits = np.finfo(a.dtype)
    expected = np.linalg.eigvalsh(a.astype(complex))
    a, values, vectors = map(extended, (a, values, vectors))
    bound = max(len(a), 10) * float(limits.eps)
    error = bound * np.abs(expected).max() + float(limits.smallest_subnormal)
    assert np.abs(values - expected).max() <= error
    assert np.abs(a @ vectors - vectors * values).max() <= error
    assert_orthonormal(vectors, bound)


def assert_singular_triplets(a, u, s, vh):
    limits = np.finfo(a.dtype)
    expected = np.linalg.svd(a.astype(complex), compute_uv=False)
    a, u, s, vh = map(extended, (a, u, s, vh))
    bound = max(*a.shape, 10) * float(limits.eps)
    error = bound * expected[0] + float(limits.smallest_subnormal)
    assert np.abs(s - expected).max() <= error
    assert np.abs(u[:, : len(s)] * s @ vh[: len(s)] - a).max() <= error
    assert_orthonormal(u, bound)
    assert_orthonormal(adjoint(vh), bound)


def eigh_of_lower_triangle(a):
    return jnp.linalg.eigh(a, symmetrize_input=False)


def extreme_scales(dtype):
    limits = np.finfo(dtype)
    return np.array([limits.max / 64, limits.max**0.6, limits.tiny**0.6, limits.tiny, limits.tiny / 4096, 0], dtype)


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["f", "F", "d"])
def test_small_eigh_and_svd_do_not_depend_on_scale(dtype, x64):
    a = random((6, 9, 9), np.dtype(dtype))
    a = (a + adjoint(a)) * extreme_scales(dtype)[:, None, None]
    for each in zip(a, *map(np.asarray, run_on(gpu(), eigh_of_lower_triangle, a)), strict=True):
        assert_eigenpairs(*each)
    for each in zip(a[:, :5], *map(np.asarray, run_on(gpu(), jnp.linalg.svd, a[:, :5])), strict=True):
        assert_singular_triplets(*each)


@pytest.mark.once
def test_each_large_matrix_of_a_batch_has_its_own_scale_and_its_own_nan():
    x = random((257, 257))
    a = (x + x.T) * np.array([1e-40, 1], np.float32)[:, None, None]
    given = a + np.triu(np.full_like(x, np.nan), 1)
    given[1, 200, 3] = np.inf
    values, vectors = map(np.asarray, run_on(gpu(), eigh_of_lower_triangle, given))
    assert_eigenpairs(a[0], values[0], vectors[0])
    assert np.isnan(values[1]).all() and np.isnan(vectors[1]).all()


@pytest.mark.once
def test_large_eigh_of_huge_complex_numbers_and_low_rank():
    x = np.zeros((258, 2), np.complex64)
    x[::9] = random((29, 2), np.complex64) * 1e15
    a = x @ adjoint(x)
    assert_eigenpairs(a, *run_on(gpu(), eigh_of_lower_triangle, a))


@pytest.mark.once
def test_large_svd_of_huge_numbers():
    a = np.diag(random(260))[:257] * np.float32(1e30)
    a[::3, ::4] = random((86, 65)) * 1e30
    assert_singular_triplets(a, *run_on(gpu(), jnp.linalg.svd, a))


@pytest.mark.once
@pytest.mark.parametrize("n", [5, 130])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch(n):
    def decompose(a):
        spectral = (
            jnp.linalg.eigh(a),
            jnp.linalg.svdvals(a),
            lax.linalg.tridiagonal(a)[1:],
            lax.linalg.cholesky_p.bind(a),
        )
        return spectral, (lax.linalg.lu(a)[0], jnp.linalg.qr(a)[1])

    a = np.stack([np.eye(n, dtype=np.float32)] * 3)
    a[:2, 2:4, 2:4] = np.array([np.nan, np.inf])[:, None, None]
    whole, partly = (list(map(np.asarray, jax.tree.leaves(results))) for results in run_on(gpu(), decompose, a))
    assert all(np.isnan(result[:2]).all() for result in whole)
    assert all(np.isnan(result[:2]).any((1, 2)).all() for result in partly)
    assert all(np.isfinite(result[2]).all() for result in whole + partly)


def test_a_subset_of_eigenpairs_or_singular_triplets():
    def both(a):
        svd = functools.partial(lax.linalg.svd, a[:, :5], full_matrices=False)
        whole = lax.linalg.eigh(a), svd()
        return whole, (lax.linalg.eigh(a, subset_by_index=(1, 3)), svd(subset_by_index=(1, 3)))

    (pairs, (u, s, vh)), parts = run_on(gpu(), both, random((2, 7, 7)))
    assert_close(jax.tree.leaves(parts), [x[..., 1:3] for x in (*pairs, u, s)] + [vh[:, 1:3]])
    with pytest.raises(ValueError, match="subset_by_index"):
        run_on(gpu(), lambda a: lax.linalg.eigh(a, subset_by_index=(2, 9)), random((7, 7)))


@pytest.mark.once
@pytest.mark.parametrize(("shape", "dtype"), [((2, 16390, 4), np.float32), ((16384, 3), np.complex128)])
def test_very_tall_matrices(shape, dtype, x64):
    a = random(shape, dtype)
    a[..., 1] = 0
    check(lambda a: (lax.linalg.lu(a), jnp.linalg.qr(a)), a, tolerance=1000 * np.finfo(dtype).eps)


@pytest.fixture
def dumped(tmp_path, monkeypatch):
    """Compiles a function for shapes, and gives one of its text forms."""
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))

    def dump(form, function, *shapes):
        jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)).compile()
        (path,) = tmp_path.glob(f"**/*.{form}")
        return path.read_text()

    return dump


@pytest.mark.once
@pytest.mark.parametrize(
    ("function", "shape", "panel"),
    [
        (jnp.linalg.cholesky, (8192, 8192), "cholesky_panel"),
        (jnp.linalg.eigh, (2048, 2048), "project"),
        (lax.linalg.lu, (2**22, 8), "lu_column"),
        (jnp.linalg.qr, (2**22, 8), "qr_column"),
    ],
    ids=["cholesky", "eigh", "lu", "qr"],
)
def test_a_large_panel_is_spread_over_many_workgroups(function, shape, panel, dumped):
    assert max(map(int, re.findall(rf"_{panel}<<<(\d+),", dumped("schedule", function, shape)))) >= 100


@pytest.mark.once
def test_a_long_product_is_cut_into_launches_that_reset_no_gpu(dumped):
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)
    # One launch for each split in two would make 511.
    assert dumped("schedule", solve, (2**15, 2**15), (2**15, 2**15)).count("_gemm<<<") > 511 + 100


@pytest.mark.once
@isolated("gfx90a:cus=1")
def test_the_pieces_of_a_long_product_cover_it():
    a = np.linalg.cholesky(positive_definite((1100, 1100)))
    check(lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True), a.T, random((1100, 3500)), tolerance=1e-4)


def test_a_matrix_beyond_the_limit_is_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="can have sides of 262144"):
        jax.jit(jnp.linalg.eigh).lower(jax.ShapeDtypeStruct((2**18 + 1,) * 2, np.float32)).compile()


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(("shape", "dtype"), [((2, 1, 1), "f"), ((3, 6, 6), "F"), ((37, 37), "D")])
def test_tridiagonal(shape, dtype, lower, x64):
    function = functools.partial(lax.linalg.tridiagonal, lower=lower)
    a = random(shape, np.dtype(dtype))
    a = (a + adjoint(a)) * (1 + np.tri(shape[-1], k=-1, dtype=dtype))
    check(function, a, tolerance=100 * roundoff(shape, dtype))
    assert "send" not in jax.jit(function).lower(a).as_text()


@pytest.mark.once
@pytest.mark.parametrize("rows", [6, 70])
def test_reflectors_are_applied_from_either_side(rows):
    def apply(packed, taus, c):
        forms = [(left, transpose) for left in (True, False) for transpose in (True, False)]
        return [lax.linalg.ormqr(packed, taus, c if left else c.mT, left=left, transpose=t) for left, t in forms]

    packed, taus = np.linalg.qr(random((2, rows, rows - 2), np.complex64), mode="raw")
    check(apply, packed.swapaxes(1, 2), taus, random((2, rows, 3), np.complex64))


@pytest.mark.once
def test_a_large_matrix_of_narrow_floats_is_factored_in_f32():
    a = positive_definite((130, 130)).astype(jnp.bfloat16)
    expected = np.linalg.cholesky(a.astype(np.float32)).astype(jnp.bfloat16)
    assert_close(run_on(gpu(), jnp.linalg.cholesky, a), expected)


@pytest.mark.parametrize("shape", [(0, 3, 3), (3, 0), (0, 0)])
def test_svd_of_an_empty_matrix(shape):
    check(jnp.linalg.svd, random(shape))


def test_least_squares():
    check(lambda a, b: jnp.linalg.lstsq(a, b), random((9, 4)), random(9))


def test_gradients():
    def loss(a, b):
        square = a @ a.T + jnp.eye(4)
        factors = jnp.linalg.cholesky(square).sum() + jnp.linalg.qr(a)[1].sum() + jnp.linalg.eigvalsh(square)[0]
        return factors + jnp.linalg.solve(square, b).sum() + jnp.linalg.slogdet(a)[1]

    check(jax.grad(loss, (0, 1)), random((4, 4)), random(4), tolerance=1e-4)


def test_a_batch_of_small_matrices_takes_few_launches():
    a = positive_definite((50, 8, 8))
    assert count(jnp.linalg.cholesky, a)["launches"] == 1
    assert count(lax.linalg.lu, a)["launches"] == 1
    assert count(jnp.linalg.slogdet, a)["launches"] <= 12
    assert count(jnp.linalg.solve, a, a)["launches"] <= 12


@pytest.mark.parametrize("cholesky", [jnp.linalg.cholesky, jax.scipy.linalg.cholesky], ids=["lower", "upper"])
def test_cholesky_needs_no_workspace(cholesky):
    a = positive_definite((2000, 8, 8))
    check(cholesky, a[:3])
    assert jax.jit(cholesky).lower(a).compile().memory_analysis().temp_size_in_bytes == 0


@pytest.mark.once
@pytest.mark.parametrize("cholesky", [jnp.linalg.cholesky, jax.scipy.linalg.cholesky], ids=["lower", "upper"])
def test_a_large_cholesky_factor_needs_no_second_array(cholesky):
    a = jax.ShapeDtypeStruct((600, 600), np.complex64)
    assert jax.jit(cholesky).lower(a).compile().memory_analysis().temp_size_in_bytes == 0


def test_an_svd_that_names_no_algorithm(device):
    bind = jax.lax.linalg.svd_p.bind
    check(lambda a: bind(a, full_matrices=False, compute_uv=False, subset_by_index=None), random((5, 4)))
