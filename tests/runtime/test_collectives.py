"""How data moves between devices, and what a failure or another thread does to a run on several."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, gpus, isolated
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pjrt_rocm import simulator

pytestmark = pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")

SPLIT = PartitionSpec("i")


def spread(function, devices, x):
    """The function, jitted for one share of `x` on each device, and `x` in those shares."""
    mesh = Mesh(devices, "i")
    mapped = jax.shard_map(function, mesh=mesh, in_specs=SPLIT, out_specs=SPLIT, check_vma=False)
    return jax.jit(mapped), jax.device_put(x, NamedSharding(mesh, SPLIT)).block_until_ready()


def swap_and_count(x):
    return jax.lax.fori_loop(0, 5, lambda _, x: jax.lax.ppermute(x, "i", [(0, 1), (1, 0)]) + 1, x)


def peer_bytes_of_swaps(devices):
    """What the first device gets from its peer in five swaps of 400 bytes, which must not wait for the host."""
    x = np.arange(200, dtype=np.int32).reshape(2, 100)
    function, shares = spread(swap_and_count, devices, x)
    function(shares).block_until_ready()
    before = [simulator.counters(device.id) for device in devices]
    result = function(shares)
    after = [simulator.counters(device.id) for device in devices]
    assert [counters["host_waits"] for counters in after] == [counters["host_waits"] for counters in before]
    np.testing.assert_array_equal(result, x[::-1] + 5)
    return after[0]["peer_bytes_received"] - before[0]["peer_bytes_received"]


@isolated("gfx942,gfx942,gfx1100")
def test_like_gpus_copy_from_each_other_and_unlike_ones_through_the_host():
    assert peer_bytes_of_swaps(gpus("gfx942", "gfx942")) == 5 * 400
    assert peer_bytes_of_swaps(gpus("gfx942", "gfx1100")) == 0


@pytest.mark.once
@isolated("gfx942,gfx1100,gfx942:peer-", PJRT_ROCM_PEER_COPIES="always")
def test_peer_copies_can_be_asked_for_but_need_peer_access():
    first, unlike, walled = jax.devices()
    assert peer_bytes_of_swaps([first, unlike]) == 5 * 400
    assert peer_bytes_of_swaps([first, walled]) == 0


@pytest.mark.parametrize("function", ["hipModuleLaunchKernel", "hipMemcpyPeerAsync", "hipStreamWaitEvent"])
def test_a_failure_on_one_device_ends_the_run_on_all_and_the_next_run_works(function):
    x = np.arange(8, dtype=np.int32).reshape(2, 4)
    swap, shares = spread(swap_and_count, gpus("gfx942", "gfx942"), x)
    swap(shares).block_until_ready()
    simulator.fail_next(function)
    with pytest.raises(ValueError, match=function):
        swap(shares)
    np.testing.assert_array_equal(swap(shares), x[::-1] + 5)


def test_devices_that_part_ways_before_a_collective_get_an_error_and_no_hang():
    def lopsided(x):
        return jax.lax.cond(x[0] > 0, lambda: jax.lax.psum(x, "i"), lambda: jnp.zeros_like(x))

    function, shares = spread(lopsided, gpus("gfx942", "gfx942"), np.array([1, 0], np.int32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="taken different paths"):
        function(shares).block_until_ready()


def test_two_threads_run_collectives_on_the_same_devices_in_opposite_orders():
    devices, start = gpus("gfx942", "gfx1100", "gfx942"), threading.Barrier(2)

    def work(order):
        function, x = spread(lambda x: jax.lax.psum(x, "i") % 7, order, np.array([1, 2, 3], np.int32))
        function(x)
        start.wait()
        for _ in range(50):
            x = function(x)
        np.testing.assert_array_equal(x, 6 * 3**49 % 7)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [devices, devices[::-1]]))
