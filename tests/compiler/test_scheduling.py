"""The order of launches, and loops that work in place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, check, count, on, random
from jax import lax

MATRIX = jax.ShapeDtypeStruct((8192, 8192), np.float32)


def breadth_first(x, weights):
    return [y @ y[0] for y in [x @ weight for weight in weights]]


def all_factors_first(x, weights):
    for factor in [jnp.cumsum(weight, 1) for weight in weights]:
        x = x @ factor
    return x


def sum_of_products(x, weights):
    return sum([jnp.tanh(x @ weight) for weight in weights])


@pytest.mark.parametrize("function", [breadth_first, all_factors_first, sum_of_products])
def test_temporaries_do_not_depend_on_the_sources_order(device, function):
    analysis = jax.jit(function).lower(MATRIX, [MATRIX] * 12).compile().memory_analysis()
    assert analysis.temp_size_in_bytes <= 2 * MATRIX.size * 4


def test_reordered_launches_give_the_same_results(device):
    def run(x, weights):
        return [jnp.sort(y)[:, ::64] for y in [jnp.cumsum(x * weight, 0) for weight in weights]]

    check(run, random((64, 512)), [random((64, 512), seed=seed) for seed in range(5)], tolerance=1e-4)


# A column is too long for LDS.
ROWS, WIDTH, STEPS = 16384, 4, 24


def steps(step, buffer):
    return lax.fori_loop(0, STEPS, step, buffer)


def batched_while(buffer):
    def fill(limit, part):
        step = lambda s: (s[0] + 1, s[1].at[s[0]].set(s[1][s[0] - 1] + 1))  # noqa: E731
        return lax.while_loop(lambda s: s[0] < limit, step, (0, part))[1]

    return jax.vmap(fill)(jnp.array([STEPS, 3]), buffer.reshape(2, -1, WIDTH))


def batched_while_that_reads_its_update(buffer):
    def fill(limit, part):
        def step(state):
            i, total, part = state
            part = part.at[jnp.array([i, i, 2 * i])].multiply(1.5)
            return i + 1, total + part[i], part

        return lax.while_loop(lambda s: s[0] < limit, step, (0, part[0], part))[1:]

    return jax.vmap(fill)(jnp.array([5, STEPS]), buffer.reshape(2, -1, WIDTH))


def batched_cond(buffer):
    def step(i, part):
        return lax.cond(part[i, 0] > 0, lambda: part.at[i].add(1.0), lambda: part.at[i + 1].set(2.0))

    return jax.vmap(lambda part: steps(step, part))(buffer.reshape(2, -1, WIDTH))


def gradient_of(step):
    return jax.grad(lambda b: lax.scan(lambda h, i: (jnp.tanh(h + step(b, i)), None), b[0], jnp.arange(STEPS))[0].sum())


def gradient_through_a_buffer(buffer):
    step = lambda b, i: (b.at[i + 1].set(jnp.tanh(b[i])), None)  # noqa: E731
    return jax.grad(lambda b: jnp.square(lax.scan(step, b, jnp.arange(STEPS))[0]).sum())(buffer)


IN_PLACE = {
    "batched while": batched_while,
    "batched while that reads its update": batched_while_that_reads_its_update,
    "batched cond": batched_cond,
    "where": lambda b: steps(lambda i, b: jnp.where(b[i, 0] > 0, b.at[i].set(jnp.sort(b[i])), b), b),
    "where by position": lambda b: steps(lambda i, b: jnp.where(jnp.arange(ROWS)[:, None] == i - 2, b[9] + i, b), b),
    "cond": lambda b: steps(lambda i, b: lax.cond(b[i, 0] > 0, lambda: b.at[i].set(jnp.sort(b[i])), lambda: b), b),
    "gradient of a row": gradient_of(lambda b, i: b[2 * i] + b[7]),
    "gradient of a lookup": gradient_of(lambda b, i: b[jnp.array([1, 1, 5]) * i].sum(0)),
    "gradient of a branch": gradient_of(lambda b, i: lax.cond(i % 3 > 0, lambda: b[i], lambda: jnp.ones(WIDTH))),
    "gradient of an inner scan": gradient_of(
        lambda b, i: lax.fori_loop(0, 3, lambda j, h: h / 2 + b[i + j], jnp.ones(WIDTH))
    ),
    "gradient through a buffer": gradient_through_a_buffer,
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_step_that_writes_a_slice_costs_that_slice(device, name):
    buffer = random((ROWS, WIDTH))
    check(IN_PLACE[name], buffer, tolerance=1e-4)
    counts = count(IN_PLACE[name], buffer)
    assert counts["global_bytes_read"] + counts["global_bytes_written"] < 8 * buffer.nbytes


@on(*WAVE_SIZES)
@pytest.mark.parametrize("window", [(), (3,), (70,)])
@pytest.mark.parametrize("method", ["set", "add"])
def test_a_batch_of_loops_writes_its_long_rows_from_one_kernel(device, window, method):
    def fill(limit, first, buffer):
        def step(state):
            i, buffer = state
            return i + 1, getattr(buffer.at[first + 3 * i], method)(jnp.flip(buffer[first + 3 * i - 3]) + i)

        return lax.while_loop(lambda state: state[0] < limit, step, (0, buffer))[1]

    # The last two reach beyond the ends.
    rows = 20_000 // max(window, default=1)
    arguments = np.int32([9, 0, 4, 7, 7]), np.int32([5, 1, 0, rows - 8, -rows - 7]), random((5, rows, *window))
    check(jax.vmap(fill), *arguments)
    assert count(jax.vmap(fill), *arguments)["launches"] <= 2


@pytest.fixture
def schedule_of(device, tmp_path, monkeypatch):
    def compile_(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
            jax.jit(function).lower(*arguments).compile()
        return next(tmp_path.glob("*/*.schedule")).read_text()

    return compile_


def test_a_loop_that_the_host_decides_copies_its_carry_only_as_it_ends(schedule_of):
    def relax(u, limit):
        return lax.while_loop(lambda s: s[0] != limit, lambda s: (s[0] + 1, s[1] / 2 + s[1].T), (0, u))

    u = random((160, 160))
    for limit in range(4):
        check(relax, u, np.int32(limit))
    body = schedule_of(relax, u, np.int32(0)).partition(" do {")[2]
    before, _, rest = body.partition("case 0 {")
    assert "launch" in before
    assert "copy" not in before + rest.partition("}")[2]


@pytest.mark.parametrize("step", [jnp.sin, jnp.sort], ids=["in a kernel", "on the host"])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_outputs_of_a_scan_are_written_once(device, step, reverse):
    def run(xs):
        return lax.scan(lambda _, x: (None, step(x)), None, xs, reverse=reverse)[1]

    xs = random((20, 512))
    check(run, xs)
    assert count(run, xs)["global_bytes_written"] < 1.5 * xs.nbytes


def test_a_loop_that_leaves_slots_out_keeps_their_first_values(device):
    def run(x):
        write = lambda i, b: lax.dynamic_update_slice(b, jnp.sort(x)[None] + i, (i, 0))  # noqa: E731
        return [lax.fori_loop(first, end, write, jnp.ones((20, 512))) for first, end in [(0, 19), (1, 21), (-1, 19)]]

    check(run, random(512))
