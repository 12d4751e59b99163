"""What JAX would hand to AMD's libraries, and what it cannot hand to us."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, check, gpu, isolated, on_cpu, random, run_on
from jax.experimental import pallas, rnn, sparse
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.lax import linalg


def square(size=5, dtype=np.float32):
    return random((size, size), dtype) + 3 * np.eye(size, dtype=dtype)


@pytest.mark.parametrize(
    "function",
    [
        jnp.linalg.eigvals,
        lambda a: linalg.eig(a)[1:],
        jax.scipy.linalg.schur,
        jax.scipy.linalg.sqrtm,
        linalg.hessenberg,
        lambda a: linalg.tridiagonal(a + a.T),
        lambda a: jax.scipy.linalg.qr(a, pivoting=True),
        lambda a: jax.vmap(jnp.linalg.eigvals)(jnp.stack([a, a.T])),
        jax.grad(lambda a: jnp.abs(jnp.linalg.eigvals(a)).sum()),
    ],
    ids=["eigvals", "eig", "schur", "sqrtm", "hessenberg", "tridiagonal", "pivoted qr", "batched", "gradient"],
)
def test_factorisations_that_the_host_computes(device, function):
    check(function, square())


@pytest.mark.parametrize("size", [1, 2, 7, 12])
def test_a_tridiagonal_system_is_solved_although_its_diagonal_is_zero(device, size):
    bands = random((3, 2, size)) / 4 + np.array([1, size % 2 * 4, 1], np.float32)[:, None, None]
    bands[1] *= size % 2
    bands[0, :, 0] = bands[2, :, -1] = 0
    check(linalg.tridiagonal_solve, *bands, random((2, size, 3)), tolerance=1e-4)


@pytest.mark.parametrize("algorithm", list(linalg.SvdAlgorithm))
def test_every_algorithm_of_svd_and_eigh_lowers_with_no_vendor_call(device, algorithm):
    def function(a):
        return linalg.svd(a, algorithm=algorithm), [linalg.eigh(a, implementation=i) for i in linalg.EighImplementation]

    assert "@hip" not in jax.jit(function).lower(square()).as_text()


def test_factorisations_can_be_exported(device):
    def function(a):
        return jnp.linalg.svdvals(a), jnp.linalg.inv(a), jnp.linalg.eigvalsh(a + a.T)

    assert_close(jax.export.export(jax.jit(function))(square()).call(square()), check(function, square()))


@pytest.mark.parametrize("format", [sparse.BCOO, sparse.BCSR, sparse.COO, sparse.CSR, sparse.CSC])
def test_sparse_matrices_convert_and_multiply(device, format):
    def function(dense, vector, matrix):
        a = format.fromdense(dense, nse=12)
        return a.todense(), a @ vector, a @ matrix

    dense = np.where(np.arange(30).reshape(6, 5) % 3 == 0, random((6, 5)), 0)
    check(function, dense, random(5), random((5, 2)))


def test_a_sparse_system_is_solved(device):
    a = sparse.CSR.fromdense(np.triu(square()))
    assert_close(
        sparse.linalg.spsolve(a.data, a.indices, a.indptr, random(5)), np.linalg.solve(np.triu(square()), random(5))
    )


def lstm_arguments(layers, bidirectional):
    states = (layers * (1 + bidirectional), 3, 4)
    weights = random(rnn.get_num_params_in_lstm(2, 4, layers, bidirectional)) / 2
    return random((3, 5, 2)), random(states), random(states, seed=1), weights


@pytest.mark.once
@pytest.mark.parametrize(("layers", "bidirectional", "precision"), [(1, False, None), (2, True, "highest")])
def test_an_lstm_and_its_gradients_match_the_reference(layers, bidirectional, precision):
    lengths = np.array([5, 1, 3], np.int32)

    def ours(x, h, c, weights):
        return rnn.lstm(x, h, c, weights, lengths, 2, 4, layers, 0.0, bidirectional, precision)

    def reference(x, h, c, weights):
        unpacked = rnn.unpack_lstm_weights(weights, 2, 4, layers, bidirectional)
        return rnn.lstm_ref(x, h, c, *unpacked, lengths, 2, 4, layers, 0.0, bidirectional)

    def with_gradients(lstm, *arguments):
        results, pull_back = jax.vjp(lstm, *arguments)
        return results, pull_back(tuple(random(result.shape, seed=2) for result in results))

    x, *others = lstm_arguments(layers, bidirectional)
    expected = on_cpu(functools.partial(with_gradients, reference), x, *others)
    x[1, 1:] = np.nan
    assert_close(run_on(gpu(), functools.partial(with_gradients, ours), x, *others), expected)


def test_an_lstm_refuses_dropout_and_weights_of_another_size():
    x, h, c, weights = lstm_arguments(2, False)
    lengths = np.full(3, 5, np.int32)
    with pytest.raises(NotImplementedError, match="dropout"):
        rnn.lstm(x, h, c, weights, lengths, 2, 4, 2, 0.5, False)
    with pytest.raises(ValueError, match="`weights` of shape"):
        rnn.lstm(x, h, c, np.tile(weights, 2), lengths, 2, 4, 2, 0.0, False)


def double(x, interpret):
    def kernel(x, y):
        y[...] = x[...] * 2

    return pallas.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=interpret)(x)


def test_a_pallas_kernel_can_be_interpreted(device):
    assert_close(double(random(8), interpret=True), random(8) * 2)


@isolated()
def test_a_library_can_register_a_rule_of_its_own():
    jax.devices()
    primitive = Primitive("triple")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: x * 3, multiple_results=False), platform="rocm")
    assert_close(jax.jit(primitive.bind)(random(3)), random(3) * 3)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("name", ["coo_spmv", "coo_spmm", "csr_spmv", "csr_spmm"])
def test_the_primitives_of_hipsparse(device, name, transpose):
    from jax.experimental import sparse
    from jax.experimental.sparse import _lowerings

    matrix = np.where(random((5, 5)) > 0, random((5, 5), seed=1), 0)
    parts = jax.tree.leaves((sparse.COO if name.startswith("coo") else sparse.CSR).fromdense(matrix))
    dense = random(5 if name.endswith("v") else (5, 3))
    product = getattr(_lowerings, f"{name}_p").bind(*parts, dense, shape=matrix.shape, transpose=transpose)
    assert_close(product, (matrix.T if transpose else matrix) @ dense)
