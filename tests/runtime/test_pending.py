"""Calls whose loops or branches the host decides: they return at once, and can be interrupted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import isolated, random, run_python
from jax import lax
from runtime.work import held, wait_until

from pjrt_rocm import simulator

pytestmark = pytest.mark.once


def count_up(x, limit):
    """The sort keeps it out of a single kernel."""
    return lax.while_loop(lambda x: x[0] < limit, lambda x: jnp.sort(x) + 1, x)


@isolated()
def test_a_call_and_all_that_uses_its_results_return_while_the_device_is_stopped():
    x = jax.device_put(np.arange(8, dtype=np.int32))
    loop = jax.jit(count_up, donate_argnums=0).lower(x, 3).compile()
    double = jax.jit(lambda x: 2 * x).lower(x).compile()
    with held():
        first = loop(x, 3)
        doubled = double(first)
        second = loop(first, 5)
        second.copy_to_host_async()
        moved = jax.device_put(doubled, doubled.sharding.with_memory_kind("pinned_host"))
        assert not second.is_ready()
        assert x.is_deleted()
    np.testing.assert_array_equal(second, np.arange(8) + 5)
    np.testing.assert_array_equal(moved, 2 * np.arange(8) + 6)


@isolated("gfx942,gfx1100")
def test_a_failure_in_a_pending_call_reaches_every_dependent_array():
    x = jax.device_put(np.arange(8, dtype=np.int32))
    loop, step = jax.jit(count_up), jax.jit(lambda x: x + 1)
    step(loop(x, 1)).block_until_ready()
    with held():
        failed = loop(x, 3)
        dependents = [failed, step(failed), loop(failed, 9), jax.device_put(failed, jax.devices()[1])]
        simulator.fail_next("hipModuleLaunchKernel")
    for dependent in [*dependents, step(failed)]:
        with pytest.raises(jax.errors.JaxRuntimeError, match="hipModuleLaunchKernel"):
            np.asarray(dependent)
    np.testing.assert_array_equal(loop(x, 2), np.arange(8) + 2)


@isolated()
def test_calls_in_line_do_not_all_hold_their_temporaries():
    def run(x, limit):
        return count_up(jnp.tile(x, 64), limit)[:: 1 << 10]

    x = jax.device_put(random(64) * 0)
    compiled = jax.jit(run).lower(x, 1.0).compile()
    with held():
        results = [compiled(x, 1.0) for _ in range(12)]
    assert np.all(np.asarray(results) == 1)
    assert jax.devices()[0].memory_stats()["peak_bytes_in_use"] < 3 * compiled.memory_analysis().temp_size_in_bytes


ENDLESS = {
    "on the host": "lambda x: lax.while_loop(lambda x: x[0] >= 0, jnp.sort, x)",
    "counted": "lambda x: lax.fori_loop(0, 2**30, lambda _, x: jnp.sort(x), x)",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_an_endless_loop_and_the_process_goes_on(name):
    code = f"""
        import os, signal, threading, time, jax, jax.numpy as jnp
        from jax import lax
        from pjrt_rocm import simulator
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = jnp.zeros(40)
        endless = jax.jit({ENDLESS[name]}).lower(x).compile()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            endless(x).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted")
        print((x + 1).sum())
        launches = None
        while launches != (launches := simulator.counters()["launches"]):
            time.sleep(0.2)
        still_running = endless(x)
    """
    assert run_python(code, timeout=60).stdout == "interrupted\n40.0\n"


@isolated()
def test_a_call_whose_results_are_dropped_unread_still_runs():
    x = jax.device_put(np.zeros(8, np.int32))
    loop = jax.jit(count_up).lower(x, 0).compile()
    before = simulator.counters()["launches"]
    loop(x, 50)
    wait_until(lambda: simulator.counters()["launches"] - before >= 50)
