"""Matrix products and attention against the CPU backend, and the work that they take."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import FAMILIES, WAVE_SIZES, assert_close, check, count, isolated, on, random, run_on
from jax import lax

BF16 = jnp.bfloat16
MATRIX_UNITS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")


def factors(m, k, n, dtype=np.float32):
    """Small whole numbers, whose products are exact in any order."""
    unsigned = dtype == np.bool_ or jnp.issubdtype(dtype, jnp.unsignedinteger)
    return [
        random(shape, dtype if unsigned else np.int8, seed).astype(dtype) for seed, shape in enumerate([(m, k), (k, n)])
    ]


def dot_into(dtype):
    return lambda a, b: jnp.dot(a, b, preferred_element_type=dtype)


@on(*FAMILIES)
def test_ragged_products_are_right_on_every_family(device):
    def three(a, b, c, d, e, f):
        return a @ b, dot_into(np.float32)(c, d), dot_into(np.int32)(e, f)

    check(three, *factors(10, 10, 10), *factors(37, 72, 40, BF16), *factors(20, 68, 33, np.int8), tolerance=0)


@on(*MATRIX_UNITS)
def test_halves_multiply_on_the_matrix_unit_with_the_epilogue_fused(device):
    def layer(x, w, bias):
        return jax.nn.relu(dot_into(np.float32)(x, w) + bias)

    arguments = *factors(64, 96, 64, np.float16), random(64)
    check(layer, *arguments)
    counts = count(layer, *arguments)
    assert counts["launches"] == 1
    assert counts["matrix_instructions"] >= 64 * 96 * 64 // (16 * 16 * 32)
    assert counts["global_bytes_written"] == 64 * 64 * 4


@on("gfx906", "gfx1151")
def test_single_precision_without_a_matrix_unit_is_tiled(device):
    counts = count(jnp.dot, random((128, 128)), random((128, 128)))
    assert (counts["launches"], counts["matrix_instructions"]) == (1, 0)
    assert counts["global_bytes_read"] <= 2 * 128**3 * 4 / 16


@on("gfx942")
def test_single_precision_is_not_rounded_unless_asked(device):
    a, b = np.full((16, 16), 1 + 2**-20, np.float32), np.eye(16, dtype=np.float32)
    assert_close(run_on(device, jnp.dot, a, b), a, tolerance=0)
    rounded = run_on(device, lambda a, b: jnp.dot(a, b, precision="TF32_TF32_F32"), a, b)
    assert_close(rounded, a, tolerance=2**-10)


@on(*WAVE_SIZES)
@pytest.mark.parametrize("subscripts", ["km,kn->mn", "mk,nk->nm", "bkm,nbk->bmn", "amck,cnk->nam"])
def test_dimensions_may_come_in_any_order(device, subscripts):
    sizes = {"m": 40, "n": 24, "k": 48, "a": 2, "b": 3, "c": 2}
    shapes = [[sizes[letter] for letter in term] for term in subscripts.split("->")[0].split(",")]
    arguments = [random(shape, np.int8).astype(BF16) for shape in shapes]
    product = functools.partial(jnp.einsum, subscripts, preferred_element_type=np.float32)
    assert_close(run_on(device, product, *arguments), np.einsum(subscripts, *map(np.float32, arguments)), tolerance=0)
    assert count(product, *arguments)["launches"] == 1


@on("gfx90a")
@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.uint32, np.int64, np.float64, np.complex64])
def test_every_kind_of_type(device, dtype, x64):
    a, b = (random(shape, dtype) for shape in [(17, 20), (20, 18)])
    check(lambda a, b: (a @ b, a @ b[:, 0]), a, b)


@on("gfx942", "gfx950", "gfx1201")
def test_eight_bit_floats_of_either_flavour(device):
    kinds = [jnp.float8_e4m3fn, jnp.float8_e4m3fnuz, jnp.float8_e5m2, jnp.float8_e5m2fnuz]
    pairs = [factors(16, 64, 32, kind) for kind in kinds]
    check(lambda pairs: [dot_into(np.float32)(*pair) for pair in pairs], pairs, tolerance=0)


@on(*WAVE_SIZES)
@pytest.mark.parametrize("shape", [(1, 300, 70), (70, 300, 1), (50, 3, 40), (3, 200, 5), (9, 0, 9), (3001, 8, 5)])
def test_thin_products(device, shape):
    check(jnp.dot, *factors(*shape), tolerance=0)


@on(*WAVE_SIZES)
def test_a_long_depth_is_split(device):
    def scaled(a, b):
        return 2 * (a @ b)

    arguments = factors(16, 4100, 24)
    check(scaled, *arguments, tolerance=0)
    assert count(scaled, *arguments)["launches"] == 2


@pytest.mark.once
@isolated("gfx1153,gfx1036")
def test_the_largest_tiles():
    """Two compute units are filled by a product that the simulator can finish."""
    for device in jax.devices("rocm"):
        a, b = factors(256, 2048 if device.compute_capability == "gfx1153" else 64, 128, BF16)
        assert_close(run_on(device, dot_into(np.float32), a, b), np.float32(a) @ np.float32(b), tolerance=0)


@on("gfx906", "gfx1100")
def test_a_thin_product_of_bytes_that_leaves_lanes_idle(device):
    product = functools.partial(jnp.einsum, "kbmrp,kqbr->bmqp", preferred_element_type=np.int32)
    check(product, random((20, 2, 6, 4, 2), np.int8), random((20, 4, 2, 4), np.int8))


def test_infinities_do_not_leak_from_beyond_the_edge(device):
    a, b = factors(17, 21, 19)
    a[-1, -1], b[-1, -1] = np.inf, np.inf
    check(jnp.dot, a, b)


@on(*WAVE_SIZES)
def test_prologues_are_fused(device):
    def product(a, b):
        return (a[1:] * 2) @ jnp.pad(b, ((0, 3), (0, 0))).astype(np.float32)

    arguments = random((33, 40)), random((37, 32), np.int8)
    check(product, *arguments, tolerance=1e-4)
    assert count(product, *arguments)["launches"] == 1


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


@on("gfx906", "gfx942", "gfx1151", "gfx1201")
def test_attention_stores_no_scores(device):
    q, k, v = (random((1, 80, heads, 32), BF16, seed) for seed, heads in enumerate([4, 2, 2]))
    check(causal, q, k, v)
    counts = count(causal, q, k, v)
    assert (counts["launches"], counts["global_bytes_written"]) == (1, q.nbytes)


@on(*WAVE_SIZES)
def test_attention_written_out_with_a_bias_and_masked_rows(device):
    def attend(q, k, v, bias):
        return jax.nn.softmax(5 * jnp.tanh(q @ k.T / 5) + bias) @ v

    bias = random((19, 75))
    bias[3, :70] = bias[4] = -np.inf
    arguments = random((19, 20)), random((75, 20)), random((75, 40)), bias
    check(attend, *arguments)
    assert count(attend, *arguments)["launches"] == 1


def test_what_only_resembles_attention_is_left_alone(device):
    def programs(q, k, v):
        weights = jax.nn.softmax(q @ k.T)
        return jax.nn.softmax(k @ q.T, axis=0) @ v, weights @ v, weights, lax.exp(k @ v.T / 9) @ q

    check(programs, *(random((16, 16), seed=seed) for seed in range(3)), tolerance=1e-4)


def test_the_gradient_of_attention(device):
    q, k, v = (random((1, 16, 2, 16), seed=seed) for seed in range(3))
    check(jax.grad(lambda *qkv: (causal(*qkv) ** 2).sum(), (0, 1, 2)), q, k, v, tolerance=1e-4)
