"""Reductions and windows, over every arrangement of threads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, check, count, on, random
from jax import lax

ARRANGEMENTS = [
    ((37, 9), 1),
    ((5, 1000), 1),
    ((2, 20011), 1),
    ((140001,), 0),
    ((65, 3), 0),
    ((100, 77), 0),
    ((4099, 12), 0),
    ((3, 50, 2), 1),
    ((7, 20, 36), 1),
    ((6, 5, 7, 3), (0, 2)),
    ((6, 5, 7, 3), (1, 3)),
]


@on("gfx906", *WAVE_SIZES)
@pytest.mark.parametrize(("shape", "axis"), ARRANGEMENTS)
def test_sum_and_position_of_the_maximum(device, shape, axis):
    first = axis if isinstance(axis, int) else axis[0]
    check(lambda x: (x.sum(axis), x.argmax(first)), random(shape, np.int32))


@pytest.mark.parametrize("shape", [(3, 5), (3, 300), (2, 140000)])
def test_initial_value_enters_once(shape):
    """Against NumPy, since the CPU backend lets it enter once for each piece of a long row."""

    def totals(x, start):
        return lax.reduce(x, np.int32(7), lax.add, [1]), lax.reduce(x, start, lambda a, b: a + b + 1, [1])

    x = random(shape, np.int32)
    first, second = jax.jit(totals)(x, np.int32(100))
    np.testing.assert_array_equal(first, x.sum(1) + 7)
    np.testing.assert_array_equal(second, x.sum(1) + 100 + shape[1])


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float64, np.complex64])
def test_types(dtype, x64):
    check(lambda x: (x.max(0), x.min(), x.sum(1)), random((70, 300), dtype))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_narrow_floats_accumulate_in_f32(dtype):
    total = check(lambda x: lax.reduce(x, dtype(0), lax.add, [0]).astype(np.float32), np.ones(256, dtype))
    assert total == 256
    assert jnp.sum(jnp.ones(8192, dtype)) == 8192


@on("gfx906", "gfx1151")
def test_distances_to_centres_are_never_stored(device):
    def nearest(x, centres):
        return ((x[:, None] - centres) ** 2).sum(-1).argmin(1)

    arguments = random((31001, 12), np.int32), random((101, 12), np.int32, seed=1)
    check(nearest, *arguments)
    counts = count(nearest, *arguments)
    assert counts["launches"] == 1
    assert counts["global_bytes_written"] < 2 * 4 * 31001


def test_few_rows_of_heavy_terms_are_split():
    def draw(logits):
        return jax.random.categorical(jax.random.key(0), logits)

    logits = random((2, 40000))
    check(draw, logits)
    assert (count(draw, logits)["launches"], count(lambda x: x.argmax(1), logits)["launches"]) == (2, 1)


@on("gfx906")
def test_a_split_into_few_pieces_is_not_joined_again(device):
    x = random((30, 1 << 18), np.int8)
    check(lambda x: x.max(1), x)
    assert count(lambda x: x.max(1), x)["launches"] == 2


@on("gfx906", "gfx942", "gfx1030")
def test_a_table_of_seven_words_that_a_wave_shares(device):
    """LLVM reads it with one load of eight."""
    table, x = np.arange(11, dtype=np.float32), random((7, 300))
    check(lambda table, x: (table[4:, None] * x).sum(0), table, x)


def test_combiner_with_a_branch():
    larger = lambda a, b: lax.cond(a > b, lambda: a, lambda: b)  # noqa: E731
    check(lambda x: lax.reduce(x, np.float32(-9), larger, [1]), random((3, 70)))


def test_nan_wins_in_a_maximum():
    x = random((4, 500))
    x[1, 321] = np.nan
    check(lambda x: (x.max(1), x.argmax(1), x.argmin(0)), x)


def test_nothing_to_reduce():
    check(lambda x: (x.sum(0), x.prod(1), lax.reduce(x, 3.0, lax.max, [0, 1])), np.zeros((0, 4), np.float32))


@pytest.mark.parametrize(
    ("window", "strides", "padding", "base", "dilation"),
    [
        ((2, 2), (2, 2), [(0, 0), (0, 0)], (1, 1), (1, 1)),
        ((3, 2), (1, 2), [(2, 1), (0, 3)], (2, 1), (1, 3)),
        ((5, 7), (3, 1), [(-1, 4), (3, 3)], (1, 2), (1, 1)),
    ],
)
def test_windows(window, strides, padding, base, dilation):
    def pool(x):
        return [lax.reduce_window(x, *kind, window, strides, padding, base, dilation) for kind in kinds]

    kinds = [(-np.inf, lax.max), (0.0, lax.add)]
    check(pool, random((11, 13)))


def test_rows_that_lie_in_short_runs(device):
    x = random((2, 24, 24, 12, 10), np.int32)
    check(lambda x: (x.sum((1, 2, 4)), x.max((0, 1, 2, 4)), jax.nn.standardize(x * 1.0, (1, 2, 4))), x)
