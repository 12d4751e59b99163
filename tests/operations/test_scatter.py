"""Scatter, by each way of settling collisions, and the gradient of pooling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, assert_close, check, gpu, on, on_cpu, random, run_on
from jax import lax

pytestmark = pytest.mark.once


def indices(shape, extent):
    """Some collide, and some are out of range at either end."""
    return np.random.default_rng(0).integers(-extent - 3, extent + 3, shape).astype(np.int32)


@on("gfx906", "gfx942", "gfx1151")
@pytest.mark.parametrize("items", [5, 300])
def test_each_combiner_with_collisions(device, items):
    def update(x, i, y):
        at = x.at[i]
        return at.set(y), at.add(y), at.subtract(y), at.max(y), at.min(y), at.mul(1 + y / 8), at.apply(jnp.cos)

    check(update, random((20, 3)), indices(items, 20), random((items, 3)))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, np.float64, np.complex64])
def test_types(dtype, x64):
    def update(x, i, y):
        return x.at[i].set(y), x.at[i].min(y) if dtype is bool else x.at[i].add(y), x.at[i].max(y)

    check(update, random(37, dtype), indices(200, 37), random(200, dtype))


@on("gfx906", "gfx1201")
@pytest.mark.parametrize("bins", [7, 9000])
def test_many_updates(device, bins):
    def update(x, i, y):
        return x.at[i].add(y), x.at[i].min(y), jnp.bincount(i, length=bins)

    check(update, np.zeros(bins, np.float32), indices(17_001, bins), random(17_001, np.int32).astype(np.float32))


def test_16_bit_sums_accumulate_in_f32():
    total = run_on(gpu(), lambda y, i: jax.ops.segment_sum(y, i, 3), np.ones(1024, jnp.bfloat16), np.ones(1024, int))
    np.testing.assert_array_equal(total, np.array([0, 1024, 0], jnp.bfloat16))


def test_nan_wins_every_maximum_and_minimum():
    x, y = random(40), random(400)
    x[[1, 2]], y[[5, 6]] = (np.nan, -np.nan), (np.nan, -np.nan)
    check(lambda x, i, y: (x.at[i].max(y), x.at[i].min(y)), x, indices(400, 40), y)


@pytest.mark.parametrize("items", [1, 3, 70])
def test_overlapping_windows_in_batches(items):
    numbers = lax.ScatterDimensionNumbers((2, 3), (1,), (2, 1), (0,), (0,))

    def update(x, i, y):
        return [f(x, i, y, numbers, mode="drop") for f in (lax.scatter, lax.scatter_add, lax.scatter_mul)]

    starts = np.random.default_rng(0).integers(-1, 8, (2, items, 2)).astype(np.int16)
    check(update, random((2, 6, 9, 4), np.int32), starts, random((2, items, 3, 2), np.int32))


def test_a_combiner_with_loops_and_branches():
    def step(value):
        grown = lax.while_loop(lambda value: value < 3, lambda value: value + 1, value)
        return lax.switch(grown % 3, [jnp.negative, lambda value: value - 7, lambda value: value + 1], grown)

    x, targets = random(20, np.int32), np.arange(200) ** 2 % 19
    actual = run_on(gpu(), lambda x, i: x.at[i].apply(step), x, targets)
    # JAX's CPU backend crashes on this program.
    expected = x.copy()
    for target in targets:
        grown = max(expected[target], 3)
        expected[target] = (-grown, grown - 7, grown + 1)[grown % 3]
    np.testing.assert_array_equal(actual, expected)


def test_unique_indices():
    order = np.random.default_rng(0).permutation(300)
    check(lambda x, i, y: x.at[:, i].mul(y, unique_indices=True), random((3, 290)), order, random((3, 300)))


def test_several_arrays_at_once():
    program = """
    func.func @main(%v: tensor<9xf32>, %w: tensor<9xi32>, %i: tensor<Nx1xi32>, %a: tensor<Nxf32>, %b: tensor<Nxi32>)
        -> (tensor<9xf32>, tensor<9xi32>) {
      %0:2 = "stablehlo.scatter"(%v, %w, %i, %a, %b) ({
      ^bb0(%p: tensor<f32>, %q: tensor<i32>, %r: tensor<f32>, %s: tensor<i32>):
        %wins = stablehlo.compare GT, %r, %p : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %value = stablehlo.select %wins, %r, %p : tensor<i1>, tensor<f32>
        %owner = stablehlo.select %wins, %s, %q : tensor<i1>, tensor<i32>
        stablehlo.return %value, %owner : tensor<f32>, tensor<i32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
        : (tensor<9xf32>, tensor<9xi32>, tensor<Nx1xi32>, tensor<Nxf32>, tensor<Nxi32>)
        -> (tensor<9xf32>, tensor<9xi32>)
      return %0#0, %0#1 : tensor<9xf32>, tensor<9xi32>
    }""".replace("<N", "<200")
    device, targets, values = gpu(), np.arange(200, dtype=np.int32) % 9, random(200)
    arguments = (np.full(9, -9, np.float32), np.zeros(9, np.int32), targets[:, None], values, np.arange(200))
    executable = device.client.compile_and_load(program, [device])
    _, owners = executable.execute(jax.device_put(list(arguments), device))
    np.testing.assert_array_equal(owners, [slot + 9 * np.argmax(values[slot::9]) for slot in range(9)])


def test_the_deterministic_switch_sums_without_atomics():
    def add(y, i):
        return jnp.zeros((5, 2)).at[i].add(y)

    y, i = random((3000, 2)), indices(3000, 5)
    sums = jax.jit(add, compiler_options={"xla_gpu_deterministic_ops": True})(y, i)
    assert_close(sums, on_cpu(add, y, i), 1e-4)
    # Atomics sum in another order, which shows in the last bits.
    assert np.any(np.asarray(sums) != np.asarray(run_on(gpu(), add, y, i)))


@on(*WAVE_SIZES)
@pytest.mark.parametrize(
    ("window", "strides", "padding"),
    [
        ((1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        ((1, 3, 3, 1), (1, 2, 1, 1), "SAME"),
        ((2, 1, 2, 3), (1, 3, 4, 2), "SAME"),
        ((1, 12, 11, 1), (1, 5, 6, 1), "SAME"),
    ],
)
@pytest.mark.parametrize("channels", [3, 12])
def test_the_gradient_of_max_pooling(device, window, strides, padding, channels):
    def loss(x):
        return jnp.sum(jnp.sin(lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)))

    check(jax.grad(loss), random((2, 7, 9, channels), np.int32).astype(np.float32))


def test_the_tangent_of_max_pooling_keeps_every_bit_of_an_f64(x64):
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 1), "VALID")

    x, tangent = random((2, 4, 6), np.float64)
    check(lambda x, tangent: jax.jvp(pool, [x], [tangent]), x, tangent, tolerance=0)
