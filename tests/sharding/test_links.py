"""Inside a process: kernels that read their peers, and the copies that stand in where they cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, assert_close, isolated, random
from jax import P, lax
from jax.sharding import Mesh
from meshes import (
    ALIKE,
    MIXED,
    assert_copies_are_identical,
    count_sharded,
    mesh_of,
    place,
    ragged,
    ragged_problem,
    run_sharded,
)

from pjrt_rocm import simulator

pytestmark = pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")


def mapped(function, out_specs=None):
    return jax.shard_map(function, in_specs=P("x"), out_specs=P("x") if out_specs is None else out_specs)


def total(x):
    return lax.psum(x, "x")


@pytest.mark.once
@isolated(",".join(["gfx942"] * 8))
def test_a_psum_of_1_mib_on_eight_devices_takes_two_kernels_each_and_at_most_300_calls():
    mesh, x = Mesh(jax.devices(), "x"), random((8, 2**18), np.int32).astype(np.float32)
    with jax.set_mesh(mesh):
        function, shares = jax.jit(mapped(total, P())), place(mesh, x, P("x"))
        function(shares).block_until_ready()
        before = simulator.counters(3)
        result = function(shares).block_until_ready()
    counts = {name: value - before[name] for name, value in simulator.counters(3).items()}
    assert 0 < counts["hip_calls"] <= 300
    assert (counts["launches"], counts["peer_bytes_received"]) == (2, 2 * 7 * 2**17)
    assert_close(result, x.sum(0, keepdims=True))


@pytest.mark.once
@pytest.mark.parametrize("targets", [ALIKE, MIXED], ids=["read", "copied"])
def test_sums_of_every_type_and_of_odd_sizes(targets, x64):
    """Small integers make every sum exact, but for 8-bit ones, which wrap."""
    dtypes = [np.int8, np.uint8, np.int32, np.uint64, np.float16, jnp.bfloat16, np.float32, np.float64]
    arrays = [(7 * random((4, 4 * size), np.int32)).astype(dtype) for dtype in dtypes for size in (3, 301)]

    def local(arrays):
        return [(total(x), lax.psum_scatter(x, "x", scatter_dimension=1, tiled=True)) for x in arrays]

    results = run_sharded(mesh_of(targets, x=4), mapped(local), (arrays,), ([P("x")] * len(arrays),))
    for (everywhere, scattered), x in zip(results, arrays, strict=True):
        expected = x.sum(0, dtype=x.dtype)
        assert_close((everywhere, scattered), (np.tile(expected, (4, 1)), expected.reshape(4, -1)), tolerance=0)


@pytest.mark.parametrize("size", [1, 1000])
def test_narrow_floats_are_summed_in_f32(size):
    x = np.float16([[60000], [60000], [-60000], [-59008]]) * np.ones(size, np.float16)
    result = run_sharded(mesh_of(ALIKE, x=4), mapped(total, P()), (x,), (P("x"),))
    assert_close(result, np.full((1, size), 992, np.float16), tolerance=0)


@pytest.mark.once
@isolated("gfx942,gfx942:peer-,gfx942")
def test_one_device_without_peer_access_sends_its_group_back_to_copies():
    mesh, x = Mesh(jax.devices(), "x"), random((3, 3000))
    result = run_sharded(mesh, mapped(total, P()), (x,), (P("x"),))
    assert_close(result, x.sum(0, keepdims=True))
    assert_copies_are_identical(result)
    assert [simulator.counters(index)["peer_bytes_received"] for index in range(3)] == [8000, 0, 8000]


@pytest.mark.once
@isolated(",".join(["gfx906"] * 65))
def test_a_group_with_more_members_than_a_kernel_reads():
    x = random((65, 3), np.int32)
    assert_close(run_sharded(Mesh(jax.devices(), "x"), mapped(total, P()), (x,), (P("x"),))[0], x.sum(0, dtype=x.dtype))


@pytest.mark.parametrize("function", ["hipModuleLaunchKernel", "hipStreamWaitEvent"])
def test_a_failure_among_kernels_that_read_their_peers_ends_the_run_and_the_next_works(function):
    mesh, x = mesh_of(ALIKE, x=4), random((4, 4096))
    with jax.set_mesh(mesh):
        add, shares = jax.jit(mapped(total, P())), place(mesh, x, P("x"))
        add(shares).block_until_ready()
        simulator.fail_next(function)
        with pytest.raises(ValueError, match=function):
            add(shares)
        assert_close(add(shares), x.sum(0, keepdims=True))


def test_an_all_gather_is_one_kernel_on_each_device():
    x = random((4, 1001), np.int8)
    counts = count_sharded(mesh_of(ALIKE, x=4), mapped(lambda x: lax.all_gather(x, "x")), (x,), (P("x"),))
    assert (counts["launches"], counts["peer_bytes_received"]) == (1, 3 * 1001)


@pytest.mark.parametrize(("width", "dtype"), [(1024, np.float32), (3, np.int8)])
def test_a_ragged_all_to_all_moves_only_what_is_sent(width, dtype):
    arguments, expected, moved = ragged_problem(4, width, dtype)
    for targets in (ALIKE, MIXED):
        assert_close(
            run_sharded(mesh_of(targets, x=4), mapped(ragged), arguments, (P("x"),) * 6), expected, tolerance=0
        )
    counts = count_sharded(mesh_of(ALIKE, x=4), mapped(ragged), arguments, (P("x"),) * 6)
    # Each of three peers also tells of its two slices, in 32 bytes for each.
    assert counts["peer_bytes_received"] == moved.max() + 3 * 2 * 32
