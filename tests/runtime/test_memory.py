"""What the allocator holds, when it gives it back, and what it says about it."""

import ctypes
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import isolated, random, resident_bytes
from runtime.work import slow_function

from pjrt_rocm import simulator

MIB = 1 << 20


def held(index=0):
    return simulator.counters(index)["allocated_bytes"]


def megabytes(count, device=None):
    return jax.device_put(np.full(count * MIB, count % 256, np.uint8), device).block_until_ready()


@isolated("gfx1151@96GiB")
def test_an_apu_is_listed_for_nothing_and_a_first_jit_holds_little():
    before = resident_bytes()
    assert len(jax.devices()) == 1
    assert resident_bytes() - before < 100e6
    assert simulator.counters()["peak_allocated_bytes"] == 0

    assert jax.jit(lambda x: (x * 2).sum())(np.arange(8.0)) == 56
    assert 0 < simulator.counters()["peak_allocated_bytes"] < 16 * MIB


@pytest.mark.once
@isolated("gfx942,gfx1151@96GiB")
def test_a_steady_training_loop_makes_no_hipmalloc_call():
    @jax.jit
    def step(weights, batch):
        loss, gradient = jax.value_and_grad(lambda weights: jnp.mean(jnp.tanh(batch @ weights) ** 2))(weights)
        return weights - gradient, loss

    def train(weights, steps):
        for _ in range(steps):
            weights, loss = step(weights, random((8, 16)))
            assert np.isfinite(loss)
        return weights

    # The weights are large enough for segments of their own.
    warm = [train(jax.device_put(random((16, 9000)), device), 3) for device in jax.devices()]
    simulator.fail_next("hipMalloc")
    while warm:
        train(warm.pop(), 6)
    pointer = ctypes.c_void_p()
    assert ctypes.CDLL(simulator.library_path()).hipMalloc(ctypes.byref(pointer), ctypes.c_size_t(8)) != 0


@pytest.mark.once
@isolated("gfx1151@96GiB,gfx942")
def test_an_apu_returns_an_idle_cache_and_a_discrete_gpu_keeps_it():
    apu, discrete = jax.devices()
    small = megabytes(1, apu)
    large = [jax.device_put(np.zeros(256 * MIB, np.uint8), apu) for _ in range(4)]
    large.append(megabytes(32, discrete))
    assert held(0) > 1024 * MIB
    del large
    time.sleep(2)
    assert held(0) < 102 * MIB
    assert held(1) >= 32 * MIB
    assert np.all(np.asarray(small) == 1)


@pytest.mark.once
@isolated("gfx1151@96GiB")
def test_an_apu_keeps_its_cache_through_one_long_run():
    spin = slow_function(2)
    megabytes(32)
    spin().block_until_ready()
    assert held() > 32 * MIB
    time.sleep(2)
    assert held() <= 16 * MIB


@isolated("gfx942@128MiB")
def test_the_cache_leaves_room_for_what_rocm_allocates_itself():
    megabytes(90)
    megabytes(10)
    assert held() == 100 * MIB
    live = megabytes(27)
    assert held() == live.nbytes


@isolated("gfx942@10MiB")
def test_a_cholesky_that_takes_80_percent_succeeds_after_the_cache_was_filled():
    for size in (1, 2, 6, 9):
        megabytes(size)
    crumbs = [jax.device_put(np.ones(16_000, np.uint8)) for _ in range(600)]
    assert held() >= 9 * MIB
    del crumbs[1:-1]

    factor = np.tril(random((8, 8))) / 8 + np.eye(8, dtype=np.float32)
    matrices = jax.device_put(np.broadcast_to(factor @ factor.T, (4 * MIB // factor.nbytes, 8, 8)))
    np.testing.assert_allclose(jnp.linalg.cholesky(matrices), np.broadcast_to(factor, matrices.shape), atol=1e-5)


@isolated("gfx942@64MiB")
def test_running_out_names_the_sizes_and_leaves_live_and_donated_arrays_whole():
    live = megabytes(24)
    expected = r"RESOURCE_EXHAUSTED.*asked for 48\.00 MiB.*24\.00 MiB.* in use and 40\.00 MiB.* free"
    with pytest.raises(jax.errors.JaxRuntimeError, match=expected):
        megabytes(48)
    with pytest.raises(jax.errors.JaxRuntimeError, match=expected):
        jax.jit(lambda x: (x + 1, jnp.tile(x, 2)), donate_argnums=0)(live)

    assert np.all(np.asarray(live) == 24)
    assert np.all(np.asarray(megabytes(39)) == 39)


@isolated("gfx942@64MiB", XLA_PYTHON_CLIENT_MEM_FRACTION="0.5")
def test_the_memory_fraction_is_a_cap_and_not_a_reservation():
    assert jax.devices()[0].memory_stats()["bytes_limit"] == 32 * MIB
    assert held() == 0
    megabytes(20)
    megabytes(30)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        megabytes(33)
    assert simulator.counters()["peak_allocated_bytes"] <= 32 * MIB


@isolated("gfx1151@64MiB", XLA_PYTHON_CLIENT_PREALLOCATE="true")
def test_preallocation_takes_three_quarters_once():
    jax.devices()
    assert held() == 48 * MIB
    arrays = [megabytes(size) for size in (10, 20, 17)]
    assert [np.asarray(array)[-1] for array in arrays] == [10, 20, 17]
    del arrays
    megabytes(47)
    assert held() == simulator.counters()["peak_allocated_bytes"] == 48 * MIB


@isolated("gfx942@64MiB")
def test_memory_stats_and_memory_analysis_say_what_a_run_allocates():
    def normalise(state, x):
        product = x @ x.T
        return state + 1, product @ x

    device, size = jax.devices()[0], 64 * 64 * 4
    state, x = jax.device_put((random(1024), random((64, 64))))
    compiled = jax.jit(normalise, donate_argnums=0).lower(state, x).compile()
    analysis, before = compiled.memory_analysis(), device.memory_stats()
    assert analysis.argument_size_in_bytes == analysis.output_size_in_bytes == 4096 + size
    assert analysis.alias_size_in_bytes == 4096
    assert analysis.temp_size_in_bytes >= size
    assert before["bytes_in_use"] >= 4096 + size

    results = jax.block_until_ready(compiled(state, x))
    after = device.memory_stats()
    assert after["bytes_in_use"] - before["bytes_in_use"] == size
    assert 0 <= after["peak_bytes_in_use"] - after["bytes_in_use"] - analysis.temp_size_in_bytes < 256
    assert (after["pool_bytes"], after["bytes_limit"]) == (held(), 64 * MIB)
    del results, x, compiled
    jax.clear_caches()
    assert device.memory_stats()["bytes_in_use"] == 0


@pytest.mark.once
@isolated("gfx1151@96GiB", PJRT_ROCM_SANITIZE="0")
def test_100000_steps_grow_neither_host_nor_device_memory():
    step = jax.jit(lambda x: x + 1)

    def run(x, steps):
        for _ in range(steps):
            x = step(x)
        return x.block_until_ready()

    x = run(jax.device_put(np.int32(0)), 5_000)
    host, device = resident_bytes(), held()
    x = run(x, 100_000)
    assert held() == device
    # A leak of 32 bytes a step, the least that malloc gives, would exceed this.
    assert resident_bytes() - host < 3e6
    assert np.asarray(x) == 105_000
