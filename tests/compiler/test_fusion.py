"""What fusion promises, by the simulator's counters: few launches, and each array moved about once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import FAMILIES, WAVE_SIZES, check, count, on, on_cpu, random, run_on


def layer_norm_gradients(x, gain, bias, upstream):
    y, pullback = jax.vjp(lambda x, gain, bias: jax.nn.standardize(x) * gain + bias, x, gain, bias)
    return y, pullback(upstream)


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def gated_sum(x):
    return (jax.nn.silu(x[:, :256]) * x[:, 256:512] * x[:, 512:]).sum()


def forces(x):
    d = x[:, None] - x[None]
    return (d * ((d * d).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(1)


def moved(counts):
    return counts["global_bytes_read"] + counts["global_bytes_written"]


def size(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


@on(*FAMILIES)
def test_softmax_is_one_launch_that_reads_once(device):
    x = random((16, 1024))
    check(jax.nn.softmax, x)
    counts = count(jax.nn.softmax, x)
    assert (counts["launches"], moved(counts)) == (1, 2 * x.nbytes)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 7), 1), ((300, 10), 1), ((2, 33001), 1), ((2, 3, 50), -1), ((50, 24), 0), ((3, 40, 5), 1), ((1000,), 0)],
)
def test_softmax_of_any_shape_is_one_launch(shape, axis):
    check(lambda x: jax.nn.softmax(x, axis), random(shape))
    assert count(lambda x: jax.nn.softmax(x, axis), random(shape))["launches"] == 1


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("shape", [(5, 40), (1, 140000)])
def test_softmax_of_huge_products_is_finite(dtype, shape):
    x = (random(shape) * 1e30).astype(dtype)
    np.testing.assert_allclose(jax.jit(lambda x: jax.nn.softmax(x * 0.3).astype(np.float32).sum(1))(x), 1, rtol=1e-2)


# Each with the most launches, and the passes over the largest array that its small operands may add.
ONE_PASS = {
    "movement": (lambda x, y: jnp.tanh(jnp.flip(x, 0).reshape(-1, 64) * y), [(128, 512), (1024, 64)], 1, 0),
    "transpose": (lambda x, y: x.T + y, [(256, 192), (192, 256)], 1, 0),
    "batched transpose": (lambda x: x.transpose(0, 2, 1), [(3, 64, 136)], 1, 0),
    "several outputs": (lambda x, y: (jnp.exp(x) + y, jnp.exp(x) * y, x - y), [(40000,), (40000,)], 1, 0),
    "column moments": (lambda x: (x.mean(0), (x * x).mean(0)), [(8192, 32)], 2, 0),
    "gradient of slices": (jax.grad(gated_sum), [(64, 768)], 1, 0),
    "stack": (lambda x: jnp.stack([jnp.sin(x), jnp.cos(x), x]), [(40000,)], 1, 0),
    "update of the interior": (lambda x, y: 2 * x.at[1:-1].add(y), [(130, 256), (128, 256)], 1, 0),
    "whole sum": (lambda x: jnp.abs(x).sum(), [(300000,)], 2, 0),
    "layer norm": (layer_norm_gradients, [(256, 512), (512,), (512,), (256, 512)], 2, 1),
}


@on(*WAVE_SIZES)
@pytest.mark.parametrize("name", ONE_PASS)
def test_each_array_moves_once(device, name):
    function, shapes, launches, extra_passes = ONE_PASS[name]
    arguments = [random(shape, seed=seed) for seed, shape in enumerate(shapes)]
    results = check(function, *arguments, tolerance=1e-4)
    counts = count(function, *arguments)
    assert counts["launches"] <= launches
    assert moved(counts) <= 1.2 * size((arguments, results)) + extra_passes * arguments[0].nbytes


@on("gfx906", *WAVE_SIZES)
def test_loss_and_its_gradient_read_the_logits_once(device):
    arguments = random((4, 32000)), np.arange(0, 32000, 8000, dtype=np.int32)
    check(jax.value_and_grad(cross_entropy), *arguments)
    counts = count(jax.value_and_grad(cross_entropy), *arguments)
    assert counts["launches"] <= 2
    assert moved(counts) <= 1.1 * 2 * arguments[0].nbytes


def test_broadcast_intermediate_is_never_stored():
    x = random((200, 3))
    check(forces, x, tolerance=1e-3)
    assert count(forces, x)["global_bytes_written"] < 200 * 200


def test_independent_small_operations_share_a_launch():
    def update(*arrays):
        return [0.9 * x + 1 for x in arrays] + [x.sum() for x in arrays[:3]]

    arrays = [random((8 * (1 + seed % 3), 5), seed=seed) for seed in range(30)]
    check(update, *arrays)
    assert count(update, *arrays)["launches"] == 1


def test_interleaved_parts_are_stored_in_whole_sectors():
    def interleave(x):
        return jnp.stack([jnp.sin(x), jnp.cos(x), x], -1)

    x = random(40000)
    assert check(interleave, x).nbytes == count(interleave, x)["global_bytes_written"]


def test_sum_of_padded_parts_has_no_negative_zero():
    x = np.full((3, 2), -0.0, np.float32)
    assert not np.signbit(jax.jit(lambda x: jnp.pad(x, [(0, 3), (0, 0)]) + jnp.pad(x, [(3, 0), (0, 0)]))(x)).any()


@pytest.mark.parametrize("first", [lambda x, w: jnp.exp(x), lambda x, w: jnp.tanh(x @ w / 8)], ids=["map", "product"])
def test_slices_are_written_by_the_kernel_that_computes_them(first):
    def step(caches, x, w, i):
        y = first(x, w)
        return y, [jax.lax.dynamic_update_index_in_dim(cache, y * n, i, 1) for n, cache in enumerate(caches, 2)]

    arguments = [random((20, 9, 48), seed=seed) for seed in range(2)], random((20, 48)), random((48, 48)), np.int32(4)
    check(step, *arguments)
    assert count(step, *arguments)["launches"] == 1


def sum_of_powers(x):
    return jax.lax.fori_loop(0, 5, lambda _, state: (state[0] * x, state[1] + state[0]), (x, x))


LATER_RESULTS = {
    "sort": lambda x: jnp.argsort(x) * 2 + 1,
    "top-k": lambda x: (jnp.exp(jax.lax.top_k(x, 4)[0]), jax.lax.top_k(x, 4)[1] % 3),
    "random bits": lambda x: jax.lax.rng_bit_generator(np.uint32([1, 2, 3, 4]), x.shape)[1] % 5 + x,
    "lu": lambda x: jax.lax.linalg.lu(x)[2] + 1,
    "loop": lambda x: jnp.tanh(sum_of_powers(x / 4)[1]),
}


@pytest.mark.parametrize("name", LATER_RESULTS)
def test_any_result_has_an_epilogue(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
    check(LATER_RESULTS[name], random((24, 24)))
    (fusions,) = tmp_path.glob("**/*.fusions")
    assert "// epilogue of" in fusions.read_text()


def test_more_arrays_than_a_launch_takes():
    arrays = [np.full(3, number, np.int32) for number in range(700)]
    check(lambda *arrays: (sum(arrays), jnp.stack(arrays), [x * 2 for x in arrays]), *arrays)


def test_chain_of_stencils_is_not_written_out_for_every_path():
    def smooth(x):
        for _ in range(30):
            x = (x[:-2] + x[1:-1] + x[2:]) / 3
        return x

    check(smooth, random(100))


def test_chain_of_transposes_and_reshapes():
    def shuffle(x):
        for number in range(24):
            x = x.reshape((2, 3, 5, 7)[number % 4], -1).T + 1
        return x

    check(shuffle, random(210))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.int8])
def test_elementwise_accesses_are_16_bytes_wide(dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
    x = random((64, 256), dtype)
    run_on(jax.devices("rocm")[0], lambda x, y: jnp.maximum(x[::-1], y), x, x[0])
    (assembly,) = tmp_path.glob("**/*.s")
    accesses = [word for word in assembly.read_text().split() if word.startswith(("global_load", "global_store"))]
    assert len(accesses) == 3
    assert all(word.endswith(("dwordx4", "b128")) for word in accesses)


def test_donated_arguments_may_be_exchanged_and_read_late():
    def step(a, b, c):
        return b, a + c.sum(), jnp.roll(c, 1) + a

    arrays = [random(70000, seed=seed) for seed in range(3)]
    expected = on_cpu(step, *arrays)
    actual = jax.jit(step, donate_argnums=(0, 1, 2))(*jax.device_put(arrays, jax.devices("rocm")[0]))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-3)


def test_donated_elementwise_update_needs_no_other_memory():
    x = jax.device_put(random(100000), jax.devices("rocm")[0])
    step = jax.jit(lambda x, i: jax.lax.dynamic_update_slice(x * 2, jnp.ones(10), [i]), donate_argnums=0)
    assert step.lower(x, 3).compile().memory_analysis().temp_size_in_bytes == 0
