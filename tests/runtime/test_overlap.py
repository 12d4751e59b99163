"""What the host can do while a device is busy. Each test stops a stream, and must finish without it."""

import time

import jax
import numpy as np
import pytest
from harness import isolated
from runtime.work import foreign_stream, held, wait_until

pytestmark = pytest.mark.once

MIB = 1 << 20


@isolated()
def test_a_thread_that_waits_for_a_run_blocks_no_other_use_of_it():
    step, batch, stream = jax.jit(lambda x: x + 1), np.arange(4 * MIB, dtype=np.int32), foreign_stream()
    x = step(np.int32(0)).block_until_ready()
    with held():
        y = step(x)
        y.copy_to_host_async()
        for _ in range(20):
            # This gives the background thread its turn to start waiting.
            time.sleep(0.01)
            y.__dlpack__(stream=stream)
        uploaded = jax.device_put(batch)
    assert y == 2
    np.testing.assert_array_equal(uploaded, batch)


@isolated()
def test_large_batches_are_uploaded_during_a_run_even_if_it_reads_the_last_one():
    batches = [np.full(80 * MIB, value, np.uint8) for value in (1, 2, 3)]
    step = jax.jit(lambda batch: batch[-1]).lower(batches[0]).compile()
    device, results = jax.devices()[0], []
    for pair in (batches[:2], batches[1:]):
        with held():
            results += [step(jax.device_put(batch)) for batch in pair]
        jax.block_until_ready(results)
    np.testing.assert_array_equal(results, [1, 2, 2, 3])
    assert device.memory_stats()["pool_bytes"] < 3 * 80 * MIB


@isolated("gfx1151")
def test_memory_is_allocated_while_the_cache_waits_to_be_freed():
    device = jax.devices()[0]
    idle = jax.device_put(np.zeros(32 * MIB, np.uint8)).block_until_ready()
    # A free waits for every stream of the device, another library's too.
    with held(foreign_stream()):
        del idle
        wait_until(lambda: device.memory_stats()["pool_bytes"] == 0)
        batch = np.ones(3 * MIB, np.uint8)
        np.testing.assert_array_equal(jax.device_put(batch), batch)
