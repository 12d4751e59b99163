"""Loops and branches: in one kernel where their rows are independent, and driven by the host elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, WAVE_SIZES, check, count, isolated, on, random, run_on
from jax import lax

import pjrt_rocm


def pendulum(x, v, steps=2000):
    def step(state, _):
        x, v = state
        v = v - 1e-3 * (x + 0.1 * v)
        return (x + 1e-3 * v, v), None

    return lax.scan(step, (x, v), length=steps)[0]


def cube_root(a):
    target = jnp.abs(a) + 1
    return lax.while_loop(
        lambda x: jnp.abs(x**3 / target - 1) > 1e-5, lambda x: x - (x**3 - target) / (3 * x**2), 50 * target
    )


def collatz(n):
    step = lambda s: (jnp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)  # noqa: E731
    return lax.while_loop(lambda s: s[0] > 1, step, (jnp.abs(n) + 1, 0))[1]


def recurrence(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w / 8 + x),) * 2, jnp.zeros_like(xs[0]), xs)


def gated(w, xs):
    def step(h, x):
        gate, new = jnp.split(jnp.concatenate([h, x], -1) @ w / 8, 2, -1)
        h = jax.nn.standardize(jax.nn.sigmoid(gate) * h + jnp.tanh(new))
        return h, h.sum(-1)

    return lax.scan(step, jnp.zeros_like(xs[0]), xs, reverse=True)


def power_iteration(a):
    def step(state):
        v, _ = state
        new = a.T @ (a @ v)
        new /= jnp.linalg.norm(new)
        return new, jnp.abs(new - v).max()

    return lax.while_loop(lambda state: state[1] > 1e-2, step, (jnp.ones(a.shape[1]), 1.0))[0]


def running_maximum(x):
    return lax.fori_loop(1, len(x), lambda i, x: x.at[i].set(jnp.maximum(x[i - 1], x[i])), x)


def lorenz(state):
    def step(s, _):
        x, y, z = s.T
        s = s + 1e-2 * jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 3 * z], -1)
        return s, s

    return lax.scan(step, state, length=7)


def nested(x):
    def outer(i, x):
        x = lax.fori_loop(0, 3, lambda j, x: 0.5 * x + j, x)
        return lax.switch(i % 3, [jnp.sin, jnp.negative, lambda x: x - x.mean(-1, keepdims=True)], x)

    return lax.fori_loop(0, 5, outer, x)


def metropolis(x, seed):
    def step(x, key):
        move, accept = jax.random.split(key)
        y = x + 0.5 * jax.random.normal(move, x.shape)
        return jnp.where(jnp.log(jax.random.uniform(accept)) < (x @ x - y @ y) / 2, y, x), None

    return lax.scan(step, x, jax.random.split(jax.random.key(seed.view(np.int32)), 6))[0]


def swaps(a, b):
    return lax.fori_loop(0, 5, lambda _, s: (s[1], s[0] + jnp.roll(s[1], 1)), (a, b))


IN_ONE_KERNEL = {
    "elementwise": (pendulum, (70,), (70,)),
    "batched while": (jax.vmap(cube_root), (300,)),
    "twice batched while": (jax.vmap(jax.vmap(cube_root)), (5, 9)),
    "recurrence": (recurrence, (48, 48), (6, 4, 48)),
    "gated recurrence": (gated, (40, 40), (5, 3, 20)),
    "many gated rows": (gated, (64, 64), (4, 70, 32)),
    "one workgroup": (power_iteration, (20, 33)),
    "batch of workgroups": (jax.vmap(power_iteration), (3, 20, 33)),
    "update in place": (running_maximum, (40,)),
    "batched update": (jax.vmap(running_maximum), (9, 12)),
    "small state": (lorenz, (100, 3)),
    "random walks": (jax.vmap(metropolis), (1000, 8), (1000,)),
    "nested": (nested, (6, 50)),
    "swapped carries": (swaps, (100,), (100,)),
}


@on(*WAVE_SIZES)
@pytest.mark.parametrize("name", IN_ONE_KERNEL)
def test_loop_runs_in_one_kernel(device, name):
    function, *shapes = IN_ONE_KERNEL[name]
    arguments = [random(shape, seed=seed) for seed, shape in enumerate(shapes)]
    check(function, *arguments, tolerance=1e-4)
    assert count(function, *arguments)["launches"] <= 3


def test_each_row_of_a_batched_loop_stops_by_itself():
    check(jax.vmap(collatz), np.arange(130, dtype=np.int32))


def test_narrow_carry_is_rounded_in_every_turn():
    check(lambda x: lax.fori_loop(0, 600, lambda _, x: x + 1, x), np.zeros(3, jnp.bfloat16), tolerance=0)


@on(*WAVE_SIZES)
@pytest.mark.parametrize("shape", [(9,), (100,), (2493,), (3, 700), (20, 50), (30, 300)])
def test_threads_share_a_reduction_whose_initial_value_enters_once(device, shape):
    def run(x, initial):
        def step(i, x):
            totals = lax.reduce(x, initial(i), lax.add, [x.ndim - 1])
            return (x + totals[..., None] + totals.max()) % 19

        return lax.fori_loop(0, 5, step, x)

    def instructions(initial):
        before = pjrt_rocm.simulator.profile(device.id)["instructions"]
        assert count(lambda x: run(x, initial), x)["launches"] == 1
        return pjrt_rocm.simulator.profile(device.id)["instructions"] - before

    # The CPU backend adds the initial value several times.
    x = expected = random(shape, np.int32)
    for i in range(5):
        totals = expected.sum(-1, np.int32, keepdims=True, initial=i + 3)
        expected = (expected + totals + totals.max()) % 19
    np.testing.assert_array_equal(run_on(device, lambda x: run(x, lambda i: i + 3), x), expected)
    if IS_SIMULATED:
        assert instructions(lambda i: i + 3) < 1.5 * instructions(lambda _: 0)


def test_gradient_of_a_recurrence():
    check(jax.grad(lambda *a: recurrence(*a)[1].sum(), (0, 1)), random((16, 16)), random((5, 3, 16)), tolerance=1e-4)


@pytest.mark.parametrize("is_counted", [True, False])
def test_long_loop_goes_in_pieces(is_counted):
    """The branch that is never taken makes the cost model expect turns of milliseconds."""

    def run(x, limit):
        def turn(state):
            i, x = state
            slow = lambda x: lax.fori_loop(0, 100_000, lambda _, x: jnp.sin(x), x)  # noqa: E731
            return i + 1, lax.cond(i < 0, slow, lambda x: x + i, x)

        return lax.while_loop(lambda state: state[0] < (40 if is_counted else limit), turn, (0, x))

    arguments = random(200), np.int32(40)
    check(run, *arguments)
    assert 3 < count(run, *arguments)["launches"] < 40


def diffuse(u, steps):
    return lax.fori_loop(0, steps, lambda _, u: 0.25 * sum(jnp.roll(u, s, a) for s in (1, -1) for a in (0, 1)), u)


@pytest.mark.parametrize("steps", [1, 4, 5])
@isolated()
def test_counted_loop_of_launches_never_waits(steps):
    """Apart from the suite, whose allocator frees buffers in the background, which counts as waiting."""
    u = random((160, 128))
    check(lambda u: diffuse(u, steps), u)
    counts = count(lambda u: diffuse(u, steps), u)
    assert counts["launches"] == steps
    assert counts["host_waits"] <= 1


def test_host_loop_updates_its_outputs_in_place():
    def run(xs):
        return lax.scan(lambda total, x: (total + x, jnp.sort(total + x)), xs[0], xs)

    xs = random((21, 256))
    check(run, xs)
    with jax.default_device(jax.devices("rocm")[0]):
        assert jax.jit(run).lower(xs).compile().memory_analysis().temp_size_in_bytes < xs.nbytes


def test_recurrence_whose_weights_are_large_shares_them_among_rows():
    arguments = random((512, 512)) / 4, random((3, 32, 512))
    check(recurrence, *arguments, tolerance=1e-4)
    assert count(recurrence, *arguments)["global_bytes_read"] < 3 * 8 * arguments[0].nbytes


def test_host_loop_tests_its_condition_in_the_last_kernel_of_a_turn():
    def relax(u, limit):
        return lax.while_loop(lambda s: s[0] != limit, lambda s: (s[0] + 1, s[1] + s[1].T), (0, u))

    u = random((160, 160))
    for turns in (0, 3):
        check(relax, u, np.int32(turns))
    launches = [count(relax, u, np.int32(turns))["launches"] for turns in (3, 13)]
    assert launches[1] - launches[0] == 10


def test_data_dependent_loop_inside_a_scan():
    check(lambda xs: lax.scan(lambda total, x: (total + jax.vmap(cube_root)(x),) * 2, xs[0], xs), random((3, 20)))


def walk(n, x, slow=lambda x: x):
    """Loops in loops, beside each other and in branches. None is counted but the outermost."""

    def until(limit, step, x):
        return lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, step(s[0], s[1])), (0, x))[1]

    def outer(x, i):
        x = until(n, lambda j, x: until(j % 3, lambda k, x: slow((3 * x + k) % 101), x) + j, x)
        x = lax.cond(x[0] % 2 == 0, lambda: until(x[1] % 4, lambda k, x: (x + x.sum()) % 97, x), lambda: x + i)
        return x, x

    return lax.scan(outer, x, jnp.arange(5))


@on(*WAVE_SIZES)
@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize("is_batched", [False, True])
def test_nested_loops_and_branches_run_in_one_kernel(device, width, is_batched):
    function = jax.vmap(walk) if is_batched else walk
    batch = (7,) if is_batched else ()
    arguments = np.abs(random(batch, np.int32)) + 2, np.abs(random((*batch, width), np.int32))
    check(function, *arguments)
    assert count(function, *arguments)["launches"] <= 3


@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize("is_batched", [False, True])
def test_nested_loops_go_on_where_their_kernel_stopped(width, is_batched):
    """The branch that is never taken makes the cost model allow only a few iterations in a launch."""

    def run(n, x, never):
        crawl = lambda x: lax.fori_loop(0, 200_000, lambda _, x: x * x + 1, x)  # noqa: E731
        function = lambda n, x: walk(n, x, lambda x: lax.cond(never, crawl, lambda x: x, x))  # noqa: E731
        return (jax.vmap(function) if is_batched else function)(n, x)

    batch = (3,) if is_batched else ()
    arguments = np.abs(random(batch, np.int32)) + 6, np.abs(random((*batch, width), np.int32)), np.False_
    check(run, *arguments)
    assert 4 < count(run, *arguments)["launches"] < 150


@isolated()
def test_a_small_branch_needs_no_wait():
    def run(x):
        return jnp.sort(lax.cond(x[0] > 0, lambda: x / x.sum(), lambda: jnp.exp(x)))

    for sign in (1, -1):
        check(run, sign * (np.abs(random(50)) + 1))
    assert count(run, random(50))["host_waits"] <= 1


@pytest.mark.parametrize(
    ("first", "goes_on", "step"),
    [(0, lambda i: i <= 6, 2), (9, lambda i: i > 2, -3), (3, lambda i: i != 11, 4), (5, lambda i: i < 2, 1)],
)
def test_trip_counts(first, goes_on, step):
    check(lambda x: lax.while_loop(lambda s: goes_on(s[0]), lambda s: (s[0] + step, s[1] * 2), (first, x)), random(5))


def test_counter_that_wraps_is_not_counted():
    start = np.int8(100)
    check(lambda x: lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] + 9, s[1] + 1), (start, x)), random(3))


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 7])
def test_branches_that_pass_on_and_exchange_their_arguments(index):
    branches = [lambda a, b: (b, a), lambda a, b: (a.at[3].add(1), b), lambda a, b: (a * b, a)]
    check(lambda i, a, b: lax.switch(i, branches, a + 1, b), np.int32(index), random(5000), random(5000, seed=1))


@isolated()
def test_a_loop_up_to_a_bound_that_is_data_waits_once_for_several_iterations():
    def smooth(x, trips):
        return lax.fori_loop(0, trips, lambda i, x: jnp.roll(x, 1) * 0.5 + x.mean() + i, x)

    for trips in (-1, 0, 7, 8, 27):
        arguments = random(1 << 16), np.int32(trips)
        check(smooth, *arguments, tolerance=1e-4)
    assert count(smooth, *arguments)["host_waits"] <= 27 // 8 + 27 % 8 + 4
