"""Every reader of a value sees the same bits, however many kernels compute it.

Random programs compute an inexact array, and test identities that hold only if all its copies are equal.
`INEXACT_PROGRAMS=FIRST..END` chooses the seeds.
"""

import os
import random as seeded

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, WAVE_SIZES, gpu, on, random, run_on
from jax import lax

pytestmark = pytest.mark.once

SEEDS = range(*map(int, os.environ.get("INEXACT_PROGRAMS", "0..40").split("..")))
TARGETS = ("gfx942", "gfx906", "gfx1030", "gfx1151", "gfx1201")
SHAPES = [(3, 7), (5, 64), (40, 33), (4, 40000), (5000, 9), (9, 600), (300, 20), (2, 150000)]

STEPS = [
    lambda x, y, z: x * y,
    lambda x, y, z: x * y + z,
    lambda x, y, z: z - x * y,
    lambda x, y, z: x * x + y * y,
    lambda x, y, z: x * 0.3 + y,
    lambda x, y, z: -(x * y) - z * 1.7,
    lambda x, y, z: (x + y) * z,
    lambda x, y, z: jnp.tanh(x) * y,
    lambda x, y, z: x / (y * y + 1.3),
    lambda x, y, z: jnp.where(x > 0, y * z, x * 0.1),
    lambda x, y, z: x * y[:1] + z[:, :1],
    lambda x, y, z: jnp.roll(x * y, 1, 1) + z,
    lambda x, y, z: x - (x * y).mean(1, keepdims=True),
    lambda x, y, z: x - (y * z).mean(0),
    lambda x, y, z: x + y[:, :5] @ jnp.resize(z, (5, z.shape[1])),
    lambda x, y, z: (x.astype(np.float32) * 1.1).astype(x.dtype) * y,
    lambda x, y, z: lax.reduce_window(x * y, 0.0, lax.add, (1, 3), (1, 1), "SAME").astype(x.dtype),
    lambda x, y, z: lax.fori_loop(0, 2, lambda _, w: jnp.tanh(w) * y + z, x),
]


def maximum_is_an_element(y, axis):
    top = y.max(axis, keepdims=True)
    return (y == top).any(axis) & ((y - top).max(axis) == 0)


def argmax_finds_the_maximum(y, axis):
    return jnp.take_along_axis(y, y.argmax(axis, keepdims=True), axis) == y.max(axis, keepdims=True)


def median_divides_a_row(y, axis):
    rank = y.shape[axis] // 2
    median = lax.slice_in_dim(jnp.sort(y, axis), rank, rank + 1, axis=axis)
    return ((y < median).sum(axis) <= rank) & ((y <= median).sum(axis) > rank)


def threshold_keeps_the_top_k(y, axis):
    least = lax.top_k(y, 3)[0][:, -1:]
    return ((y >= least).sum(1) >= 3) & ((y > least).sum(1) < 3)


def window_maximum_is_an_element(y, axis):
    top = lax.reduce_window(y, -np.inf, lax.max, (1, 2), (1, 1), "VALID")
    return (top >= y[:, 1:]) & ((top == y[:, 1:]) | (top == y[:, :-1]))


def running_maximum_reaches_each_element(y, axis):
    running = lax.cummax(y, axis)
    return (running >= y).all(axis) & (running == y).any(axis)


def loop_finds_the_maximum(y, axis):
    rows = y[:9]
    top, _ = lax.scan(lambda top, row: (jnp.maximum(top, row), None), rows[0], rows)
    return top == rows.max(0)


def loop_sees_what_its_neighbours_do(y, axis):
    top = y.max(axis, keepdims=True)
    return lax.fori_loop(0, 3, lambda _, hits: hits + (y == top), jnp.zeros(y.shape, int)).max(axis) == 3


def moved_elements_are_equal(y, axis):
    rows = jnp.arange(y.shape[0])[::-1]
    return (y[rows][::-1] == y) & (y == lax.optimization_barrier(y.T).T) & (y[1:2] == lax.optimization_barrier(y)[1])


def stored_element_cancels(y, axis):
    return y - lax.optimization_barrier(y) == 0


def branch_sees_the_same(y, axis):
    top = y.max(axis, keepdims=True)
    return lax.cond(top.sum() > 0, lambda: (y == top).any(axis), lambda: (y >= top).any(axis))


IDENTITIES = [
    maximum_is_an_element,
    argmax_finds_the_maximum,
    median_divides_a_row,
    threshold_keeps_the_top_k,
    window_maximum_is_an_element,
    running_maximum_reaches_each_element,
    loop_finds_the_maximum,
    loop_sees_what_its_neighbours_do,
    moved_elements_are_equal,
    stored_element_cancels,
    branch_sees_the_same,
]
# Other readers, which change what is stored and what is computed again.
BYSTANDERS = [lambda x: x, lambda x: x.sum(), lambda x: x.sum(0), lambda x: x.T, lambda x: x[1, 2]]


@pytest.mark.parametrize("seed", SEEDS)
def test_identities_hold_in_a_random_program(seed):
    rng = seeded.Random(seed)
    dtype = rng.choice([np.float32, np.float32, jnp.bfloat16, np.float16])
    shape = rng.choice(SHAPES)
    steps = [(rng.choice(STEPS), [rng.randrange(3 + number) for _ in range(2)]) for number in range(rng.randint(1, 4))]
    bystanders = [(rng.choice(BYSTANDERS), rng.randrange(3 + len(steps))) for _ in range(rng.randint(0, 3))]
    identities = [(identity, rng.randrange(2)) for identity in rng.sample(IDENTITIES, 2)]
    axis = rng.randrange(2)

    def compute(*pool):
        for step, others in steps:
            pool += (step(pool[-1], *(pool[other] for other in others)),)
        return pool[-1], [bystander(pool[number]) for bystander, number in bystanders]

    def program(*inputs):
        y, seen = compute(*inputs)
        held = {identity.__name__: identity(y, along).all() for identity, along in identities}
        # The gradient of a maximum divides by the number of elements that equal it.
        gradient = jax.grad(lambda *inputs: compute(*inputs)[0].max(axis).astype(np.float32).mean(), 2)(*inputs)
        return held | {"gradient": ~jnp.isnan(gradient).any()}, seen

    inputs = [random(shape, seed=3 * seed + number).clip(-1.5, 1.5).astype(dtype) for number in range(3)]
    held, _ = run_on(gpu(TARGETS[seed % len(TARGETS)] if IS_SIMULATED else None), program, *inputs)
    assert [name for name, holds in held.items() if not holds] == []


def test_a_product_with_one_reader_still_fuses_with_its_addition(device):
    x = np.float32([1 + 2**-12])
    assert jax.jit(lambda x, y: x * x - y)(x, x * x) == 2**-24


def test_a_product_with_two_readers_is_rounded_for_both(device):
    x = np.float32([1 + 2**-12])
    difference, product = jax.jit(lambda x, y: (x * x - y, x * x))(x, x * x)
    assert (difference, product) == (0, x * x)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_a_batch_of_loops_ends_though_its_condition_is_inexact(device, dtype):
    def settle(x, weights):
        return lax.while_loop(lambda x: (x * x + x).sum() > 0.37, lambda x: jnp.sort(x * weights), x)

    x = np.abs(random((50, 12))).astype(dtype)
    settled = np.float32(jax.jit(jax.vmap(settle, (0, None)))(x, np.full(12, 0.9, dtype)))
    np.testing.assert_array_less((settled * settled + settled).sum(1), 0.38)
    np.testing.assert_array_less(0.3, (settled * settled + settled).sum(1))


@on("gfx1100", *WAVE_SIZES)
@pytest.mark.parametrize("mask", [-1e9, -1e20, np.finfo(np.float32).min])
def test_attention_under_a_large_mask_that_comes_before_the_scale(device, mask):
    q, k, v = (random((128, 32), seed=seed) for seed in range(3))
    bias = np.where(np.arange(128) >= 108, 0, mask).astype(np.float32)
    attended = jax.jit(lambda q, k, v, bias: jax.nn.softmax((q @ k.T + bias) * 32**-0.5) @ v)(q, k, v, bias)
    weights = np.exp(np.float64(q) @ k[108:].T * 32**-0.5)
    np.testing.assert_allclose(attended, weights / weights.sum(1, keepdims=True) @ v[108:], atol=1e-4)


def shifted(shift):
    def attend(q, k, v):
        powers = jnp.exp(q @ k.T - shift(q @ k.T))
        return powers / powers.sum(1, keepdims=True) @ v

    return attend


SOFTMAXES = {
    "plain": lambda q, k, v: jax.nn.softmax(q @ k.T) @ v,
    "shift by NaN": shifted(lambda scores: jnp.full((32, 1), np.nan) + scores[:, :1]),
    "shift that overflows": shifted(lambda scores: scores.min(1, keepdims=True) - 200),
    "shift that underflows": shifted(lambda scores: scores.max(1, keepdims=True) + 200),
}


@pytest.mark.parametrize("name", SOFTMAXES)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_attention_has_nan_and_infinity_where_the_plain_program_has(device, name, special):
    for operand in range(3):
        arguments = [random((32, 16), seed=seed) for seed in range(3)]
        arguments[operand][5, 3] = special
        with jax.default_device(jax.devices("cpu")[0]):
            expected = SOFTMAXES[name](*map(jnp.asarray, arguments))
        np.testing.assert_allclose(run_on(device, SOFTMAXES[name], *arguments), expected, atol=1e-4)
