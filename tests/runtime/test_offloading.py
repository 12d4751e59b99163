"""Arrays that a program puts in pinned host memory."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, on_cpu, random, run_on
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.compute_on import compute_on

POLICIES = jax.checkpoint_policies
KEEP = POLICIES.dots_with_no_batch_dims_saveable
OFFLOAD = POLICIES.offload_dot_with_no_batch_dims("device", "pinned_host")
BY_NAME = POLICIES.save_and_offload_only_these_names(
    names_which_can_be_saved=[], names_which_can_be_offloaded=["wide"], offload_src="device", offload_dst="pinned_host"
)


def gradient(policy, is_scanned):
    layer = jax.checkpoint(lambda x, w: (jnp.tanh(checkpoint_name(x @ w, "wide")) @ w.T / 8 + x, None), policy=policy)

    def loss(weights, x):
        if is_scanned:
            return lax.scan(layer, x, weights)[0].sum()
        for weight in weights:
            x = layer(x, weight)[0]
        return x.sum()

    return jax.grad(loss)


def shaped(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def in_memory(device, kind):
    return jax.device_put(0, device).sharding.with_memory_kind(kind)


@pytest.mark.parametrize("policy", [OFFLOAD, BY_NAME], ids=["products", "names"])
@pytest.mark.parametrize("is_scanned", [True, False])
def test_offloaded_residuals_leave_the_device(device, policy, is_scanned):
    arguments = shaped(16, 64, 4096), shaped(4096, 64)
    residual = 4096 * 4096 * 4
    kept, offloaded = (jax.jit(gradient(each, is_scanned)).lower(*arguments).compile() for each in (KEEP, policy))
    assert kept.memory_analysis().host_temp_size_in_bytes == 0
    assert kept.memory_analysis().temp_size_in_bytes >= 15 * residual
    assert offloaded.memory_analysis().host_temp_size_in_bytes >= 15 * residual
    assert offloaded.memory_analysis().temp_size_in_bytes < 6 * residual


@pytest.mark.parametrize(("layers", "is_scanned"), [(1, True), (2, True), (5, True), (6, True), (3, False)])
def test_offloading_changes_no_result(device, layers, is_scanned):
    arguments = random((layers, 8, 96)) / 4, random((64, 8))
    expected = on_cpu(gradient(KEEP, is_scanned), *arguments)
    assert_close(run_on(device, gradient(OFFLOAD, is_scanned), *arguments), expected, 1e-4)


@pytest.mark.once
@pytest.mark.parametrize("is_scanned", [True, False])
def test_transfers_run_beside_products(device, is_scanned, tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
    jax.jit(gradient(OFFLOAD, is_scanned)).lower(shaped(8, 64, 2048), shaped(2048, 64)).compile()
    [schedule] = tmp_path.glob("*/*.schedule")
    spans = re.findall(r"start (#\d+) transfer (temp|host)(?=(.*?)done \1\n)", schedule.read_text(), re.DOTALL)
    hidden = [source for _, source, between in spans if "dot_general" in between]
    assert min(hidden.count("temp"), hidden.count("host")) >= (2 if is_scanned else 6)


def test_an_optimiser_keeps_its_state_in_host_memory(device):
    def step(moment, weights):
        moment = 0.5 * jax.device_put(moment, jax.memory.Space.Device) + weights
        return jax.device_put(moment, jax.memory.Space.Host), weights - moment

    x = random((64, 128))
    moment = jax.device_put(x, in_memory(device, "pinned_host"))
    shardings = moment.sharding, in_memory(device, "device")
    compiled = jax.jit(step, donate_argnums=0, out_shardings=shardings).lower(moment, x).compile()
    analysis = compiled.memory_analysis()
    assert analysis.host_argument_size_in_bytes == analysis.host_output_size_in_bytes == x.nbytes
    assert analysis.argument_size_in_bytes == analysis.host_alias_size_in_bytes == x.nbytes
    moment, weights = compiled(moment, x)
    assert moment.sharding.memory_kind == "pinned_host"
    assert_close((moment, weights), (1.5 * x, -0.5 * x))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_streams_its_weights_from_host_memory(device, reverse):
    def run(weights, x):
        layer = lambda x, w: (jnp.tanh(x @ jax.device_put(w, jax.memory.Space.Device)), None)  # noqa: E731
        return lax.scan(layer, x, weights, reverse=reverse)[0]

    weights, x = random((11, 64, 64)) / 8, random((4, 64))
    on_host = jax.device_put(weights, in_memory(device, "pinned_host"))
    compiled = jax.jit(run).lower(on_host, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < weights.nbytes / 3
    assert_close(compiled(on_host, x), on_cpu(run, weights, x), 1e-4)


def test_a_loop_that_the_host_decides_fills_an_array_in_host_memory(device):
    def run(x, count):
        rows = jax.device_put(jnp.zeros((9, x.size)), jax.memory.Space.Host)

        def write(i, rows):
            return lax.dynamic_update_slice(rows, jax.device_put(x[None] * i, jax.memory.Space.Host), (i, 0))

        return jax.device_put(lax.fori_loop(0, count, write, rows), jax.memory.Space.Device) + 1

    x = random(1000)
    assert_close(run_on(device, run, x, np.int32(6)), np.float32([0, 1, 2, 3, 4, 5, 0, 0, 0])[:, None] * x + 1)


def test_a_loop_in_a_kernel_carries_constants_from_host_memory(device):
    def run(x):
        pair = [jax.device_put(jnp.full(40, value), jax.memory.Space.Host) for value in (1.0, 2.0)]
        first, second, x = lax.fori_loop(0, 3, lambda _, s: (s[1], s[0], 2 * s[2]), (*pair, x))
        return jax.device_put(first, jax.memory.Space.Device) - jax.device_put(second, jax.memory.Space.Device) + x

    x = random(40)
    assert_close(run_on(device, run, x), 8 * x + 1)


def test_compute_on_the_host_gives_the_same_result(device):
    inner = jax.jit(lambda y: jnp.sin(y) * 2)
    if "out_memory_spaces" in inspect.signature(compute_on).parameters:
        on_host = compute_on(inner, compute_type="device_host", out_memory_spaces=jax.memory.Space.Device)
    else:
        on_host = compute_on("device_host")(inner)
    x = random(100)
    assert_close(run_on(device, lambda x: on_host(x + 1) * 3, x), np.sin(x + 1) * 6)
