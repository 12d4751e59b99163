"""Linear algebra in exported programs: with symbolic shapes, from AMD's plugin, and from the first release."""

import dataclasses
from pathlib import Path

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from harness import assert_close, check, on_cpu, random
from jax import export, lax
from jax.experimental.sparse.linalg import spsolve
from lapack import adjoint


def spectra(a):
    values, vectors = jnp.linalg.eigh(a @ a.mT)
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return values, vectors * values[:, None] @ vectors.mT, s, u * s[:, None] @ vh, lax.linalg.lu(a)


@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 3, 4)])
def test_symbolic_shapes(shape):
    exported = export.export(jax.jit(spectra))(jax.ShapeDtypeStruct(export.symbolic_shape("b, m, n"), np.float32))
    assert_close(exported.call(random(shape)), on_cpu(spectra, random(shape)))


def library_calls(a, algorithms):
    """Each result is free of the signs that a factorisation may choose."""
    square = a @ adjoint(a) + jnp.eye(4)
    values, vectors = jnp.linalg.eigh(square, UPLO="U")
    results = [jnp.linalg.cholesky(square), lax.linalg.lu(a), jnp.linalg.qr(a), values, jnp.abs(vectors)]
    results.append(lax.linalg.lu_pivots_to_permutation(jnp.array([[2, 4, 2], [0, 1, 3]]), 5))
    results += [lax.linalg.tridiagonal(square), lax.linalg.ormqr(square, a[:, 0, :4], a) / 1000]
    results.append(lax.linalg.tridiagonal_solve(a[..., 0], a[..., 1] + 5, a[..., 2], a))
    for algorithm in algorithms:
        u, s, vh = lax.linalg.svd(a, full_matrices=False, algorithm=algorithm)
        results += [s, u * s[:, None] @ vh, lax.linalg.svd(a.mT, compute_uv=False, algorithm=algorithm)]
    return results


def test_an_export_has_the_calls_of_amds_plugin_and_runs():
    kinds = lax.linalg.SvdAlgorithm
    a = random((2, 4, 6), np.complex64)
    exported = export.export(jax.jit(lambda a: library_calls(a, [kinds.QR, kinds.JACOBI, kinds.POLAR])))(a)
    names = ["potrf", "getrf", "geqrf", "orgqr", "syevd", "sytrd", "gesvd", "gesvdj", "gesdd"]
    for name in [*(f"hipsolver_{name}_ffi" for name in names), "hip_lu_pivots_to_permutation"]:
        assert f"@{name}(" in exported.mlir_module()
    assert_close(exported.call(a), on_cpu(lambda a: library_calls(a, [None] * 3), a), 1e-4)


def test_the_tridiagonal_solver_of_amds_plugin():
    system = random((2, 7)), random((2, 7), seed=1) + 5, random((2, 7), seed=2), random((2, 7, 3))
    assert_close(
        jax.ffi.ffi_call("hipsparse_gtsv2_ffi", system[3])(*system), on_cpu(lax.linalg.tridiagonal_solve, *system)
    )


def test_the_elementwise_kernels_of_amds_plugin():
    words, x = list(random((4, 5), np.uint32) * np.uint32(0x9E3779B9)), np.abs(random(5))
    ours = jax.ffi.ffi_call("hip_threefry2x32_ffi", words[:2])(*words)
    assert_close(list(ours), on_cpu(jax.extend.random.threefry2x32_p.bind, *words))
    for name in ("lgamma", "digamma"):
        assert_close(jax.ffi.ffi_call(f"hip_{name}_ffi", x)(x), on_cpu(getattr(lax, name), x))


def with_module(module, function, *arguments):
    """The export of a function, with a module that was written elsewhere."""
    return dataclasses.replace(export.export(jax.jit(function))(*arguments), mlir_module_serialized=module)


def test_a_program_that_the_first_release_exported():
    def function(a, large):
        square = a @ a.T + jnp.eye(6)
        factors = jnp.linalg.svd(a), jnp.linalg.eigh(square), jnp.linalg.qr(a)
        return *factors, jnp.linalg.solve(square, a), jnp.linalg.cholesky(square), jnp.linalg.svd(large)

    module = (Path(__file__).parent / "fixtures/linalg-0.1.mlirbc").read_bytes()
    arguments = random((6, 4)), random((90, 90))
    small, pairs, *factors, (u, s, vh) = with_module(module, function, *arguments).call(*arguments)
    expected = on_cpu(function, *arguments)
    assert_close([small.S, pairs.eigenvalues, *factors], [expected[0].S, expected[1].eigenvalues, *expected[2:5]])
    assert_close([s, np.asarray(u) * s @ np.asarray(vh)], [expected[5].S, arguments[1]], 1e-4)


def laplacian(side):
    line = scipy.sparse.diags([-1, 2.5, -1], [-1, 0, 1], (side, side), dtype=np.float32)
    grid = scipy.sparse.kronsum(line, line, "csr")
    return grid.data, grid.indices, grid.indptr, random(side**2)


def test_a_sparse_system_is_solved_in_the_memory_of_its_elements():
    system = laplacian(100)
    check(spsolve, *system)
    assert jax.jit(spsolve).lower(*system).compile().memory_analysis().temp_size_in_bytes < 1 << 20


def test_a_sparse_solve_can_be_exported():
    system = laplacian(4)
    assert_close(export.export(jax.jit(spsolve))(*system).call(*system), on_cpu(spsolve, *system))
