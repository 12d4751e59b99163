"""What partitioning adds to a program, such as zeros, padding and partial results, does not show in its results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, random, run_on
from jax import P, lax
from jax.sharding import AxisType
from meshes import ALIKE, count_sharded, mesh_of, run_sharded

pytestmark = pytest.mark.once


def check_against_one_device(function, *arguments):
    """Cuts each argument by rows, and asks for the same bits."""
    mesh = mesh_of(ALIKE, x=4)
    actual = run_sharded(mesh, function, arguments, (P("x"),) * len(arguments))
    expected = run_on(mesh.devices[0], function, *arguments)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes(), f"{ours} is not {theirs}"
    return actual


@pytest.mark.parametrize(
    "dtype", ["float4_e2m1fn", "float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2", "bfloat16", "float32", "complex128"]
)
def test_a_lookup_keeps_every_bit(dtype, x64):
    dtype = jnp.dtype(dtype)
    table = np.random.default_rng(0).integers(0, 256, (8, 4 * dtype.itemsize), np.uint8)
    # A NaN with a payload, and negative zeros.
    table[1], table[6], table[6, dtype.itemsize - 1 :: dtype.itemsize] = 0xFF, 0, 0x80
    table = (table >> 4 if jnp.finfo(dtype).bits == 4 else table).view(dtype)

    def look_up(table, rows):
        return table[rows], lax.dynamic_slice_in_dim(table, rows[0], 3)

    picked, block = check_against_one_device(look_up, table, np.array([1, 6, 3, 4]))
    assert np.asarray(picked).tobytes() == table[[1, 6, 3, 4]].tobytes()
    assert np.asarray(block).tobytes() == table[1:4].tobytes()


def test_zeros_keep_their_signs():
    def function(x, rows):
        return -x[rows], x.at[rows].add(x[:4]), lax.reduce(x[:3], -0.0, lax.add, (0,))

    check_against_one_device(function, np.repeat(np.float32([-0.0, 0.0]), 4), np.array([0, 5, 5, 0]))


def test_products_of_a_type_with_no_zero_may_be_padded():
    def function(x):
        window = lax.conv(x[None, None], x[None, None, :3], (1,), "SAME", preferred_element_type=np.float32)
        return jnp.dot(x[:7], x[:7], preferred_element_type=np.float32), window

    results = check_against_one_device(function, (2.0 ** np.arange(8)).astype(jnp.float8_e8m0fnu))
    assert all(np.isfinite(result).all() for result in results)


def add_both(a, b):
    return a[0] + b[0], a[1] + b[1]


INITIAL_VALUES = {
    "sum": lambda x: lax.reduce(x, 100.0, lax.add, (0,)),
    "variadic": lambda x: lax.reduce((x, x), (100.0, 1.0), add_both, (0,)),
    "any combiner": lambda x: lax.reduce(x, 100.0, lambda a, b: a + b + 1, (0,)),
    "window": lambda x: lax.reduce_window(x, 100.0, lax.add, (3,), (1,), "SAME"),
    "dilated window": lambda x: lax.reduce_window(x, 2.0, lax.mul, (3,), (1,), "VALID", base_dilation=(2,)),
    "variadic window": lambda x: lax.reduce_window((x, x), (100.0, 1.0), add_both, (3,), (1,), "SAME", (2,)),
    "scatter": lambda x: jnp.full(3, 100.0).at[x.astype(int) % 3].add(x),
}


@pytest.mark.parametrize("name", INITIAL_VALUES)
def test_an_initial_value_enters_once(name):
    def function(x):
        # Five elements leave one device with nothing but padding.
        return INITIAL_VALUES[name](x), INITIAL_VALUES[name](x[:5])

    check_against_one_device(function, np.arange(8, dtype=np.float32))


PARTIAL_SUMS = {
    "sum": lambda x: lax.reduce(x, np.zeros((), x.dtype), lax.add, (0,)),
    "variadic": lambda x: lax.reduce((x, x), (np.ones((), x.dtype),) * 2, add_both, (0,))[0] - 1,
    "product": lambda x: x @ jnp.ones_like(x),
    "matrices": lambda x: jnp.stack([x] * 16) @ jnp.ones((16, 16), x.dtype),
    "convolution": lambda x: lax.conv(x[None, :, None], jnp.ones((1, 16, 1), x.dtype), (1,), "VALID"),
    "long kernel": lambda x: lax.conv(x[None, None], jnp.ones((1, 1, 16), x.dtype), (1,), "VALID"),
    "scatter": lambda x: jnp.zeros(2, x.dtype).at[(x != x).astype(int)].add(x),
}


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_partial_sums_do_not_overflow(dtype):
    x = np.repeat([jnp.finfo(dtype).max, -jnp.finfo(dtype).max], 8).astype(dtype)
    function = lambda x: {name: total(x) for name, total in PARTIAL_SUMS.items()}  # noqa: E731
    for name, total in run_sharded(mesh_of(ALIKE, x=4), function, (x,), (P("x"),)).items():
        assert not np.asarray(total, np.float32).any(), name


def test_partial_sums_are_rounded_once():
    x = np.float16([2048, 1, -2048, 0, 2048, 1, -2048, 0])
    assert check_against_one_device(lambda x, y: x @ y, x, np.ones_like(x)) == 2


def test_an_unreduced_product_has_terms_of_its_own_type():
    mesh, a = mesh_of(ALIKE, AxisType.Explicit, x=4), random((4, 8), np.float16)
    product = lambda a: jnp.dot(a, a.T, out_sharding=P(unreduced={"x"}))  # noqa: E731
    assert count_sharded(mesh, product, (a,), (P(None, "x"),))["peer_bytes_received"] == 0
    terms = run_sharded(mesh, product, (a,), (P(None, "x"),))
    assert_close(terms.addressable_shards[1].data, a[:, 2:4] @ a[:, 2:4].T)
