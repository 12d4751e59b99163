"""Programs on the devices of several processes, through real UCX and through the stand-in for RCCL."""

import os
import re
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, random, run_on
from jax import P, lax
from jax.experimental import mesh_utils, multihost_utils
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding
from meshes import ragged, ragged_problem
from processes.launch import launch, meet, rccl_calls, transport

from pjrt_rocm import simulator

MIXED = ["gfx942,gfx942", "gfx1100,gfx906"]


def spread(mesh, x, spec):
    return jax.make_array_from_callback(x.shape, NamedSharding(mesh, spec), lambda index: x[index])


def assert_holds(array, expected, tolerance=None):
    assert array.shape == expected.shape
    for shard in array.addressable_shards:
        assert_close(shard.data, expected[shard.index], tolerance)


def check_devices(number):
    devices = jax.devices()
    assert [device.id for device in devices] == [0, 1, 2, 3]
    assert [device.process_index for device in devices] == [0, 0, 1, 1]
    assert [device.compute_capability for device in devices] == ["gfx942", "gfx942", "gfx1100", "gfx906"]
    assert len({device.device_kind for device in devices}) == 3
    assert jax.local_devices() == devices[2 * number : 2 * number + 2]
    assert [device.local_hardware_id for device in jax.local_devices()] == [0, 1]
    assert [device.slice_index for device in devices] == [7, 7, 3, 3]
    hybrid = mesh_utils.create_hybrid_device_mesh((1, 2), (2, 1))
    assert [[device.id for device in row] for row in hybrid] == [[2, 3], [0, 1]]
    assert jnp.arange(3).sum().devices() == {jax.local_devices()[0]}


def check_collectives():
    """Along `x` each group spans the processes, and along `y` none does. The ranks are not in the order of the IDs."""
    mesh = Mesh(np.reshape(jax.devices(), (2, 2))[::-1], ("x", "y"))
    both = ("x", "y")

    def local(x, n):
        return (
            lax.psum(x, both),
            lax.psum(x, "x"),
            lax.psum(x, "y"),
            lax.psum(n.astype(jnp.bfloat16), both),
            lax.psum(n.astype(jnp.float16), both),
            lax.psum(n[:, :3], both),
            lax.pmax(x, both),
            lax.psum_scatter(n, both, scatter_dimension=1, tiled=True),
            lax.all_gather(x, both, axis=1, tiled=True),
            lax.all_to_all(x, both, 1, 1, tiled=True),
            lax.ppermute(x, both, [(0, 1), (1, 3), (2, 0)]),
            # The two groups go round a different number of times.
            lax.while_loop(
                lambda y: y[0, 0] < 50 - 40 * lax.axis_index("y"), lambda y: lax.psum(y, "x") + 1, jnp.zeros_like(n)
            ),
        )

    x, n = random((4, 5004)), random((4, 1004), np.int32)
    function = jax.jit(jax.shard_map(local, mesh=mesh, in_specs=P(both), out_specs=P(both), check_vma=False))
    grid = x.reshape(2, 2, -1)
    expected = (
        np.tile(x.sum(0), (4, 1)),
        np.tile(grid.sum(0), (2, 1)),
        np.repeat(grid.sum(1), 2, axis=0),
        np.tile(n.sum(0), (4, 1)).astype(jnp.bfloat16),
        np.tile(n.sum(0), (4, 1)).astype(np.float16),
        np.tile(n.sum(0, dtype=np.int32)[:3], (4, 1)),
        np.tile(x.max(0), (4, 1)),
        n.sum(0, dtype=np.int32).reshape(4, -1),
        np.tile(x.ravel(), (4, 1)),
        x.reshape(4, 4, -1).swapaxes(0, 1).reshape(4, -1),
        np.stack([x[2], x[0], 0 * x[0], x[1]]),
        np.zeros_like(n) + np.int32([[63], [15], [63], [15]]),
    )
    for _ in range(2):
        for result, wanted in zip(function(spread(mesh, x, P(both)), spread(mesh, n, P(both))), expected, strict=True):
            assert_holds(result, wanted)


def check_ragged():
    mesh = Mesh(jax.devices(), "x")
    arguments, expected, _ = ragged_problem(4, 7)
    function = jax.jit(jax.shard_map(ragged, mesh=mesh, in_specs=P("x"), out_specs=P("x")))
    assert_holds(function(*(spread(mesh, array, P("x")) for array in arguments)), expected, 0)


def check_overlap():
    """The gradients of the later layers cross between the processes while those of the earlier ones are computed."""

    def loss(weights, x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x.mean(0).sum()

    mesh = Mesh(jax.devices(), "x")
    weights, x = [random((288, 288), seed=seed) / 17 for seed in range(3)], random((8, 288))
    arguments = [spread(mesh, weight, P()) for weight in weights], spread(mesh, x, P("x"))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PJRT_ROCM_DUMP", folder)
        gradients = jax.jit(jax.grad(loss), out_shardings=NamedSharding(mesh, P()))(*arguments)
        schedules = [path.read_text() for path in Path(folder).glob("*/*.schedule")]
    assert len(schedules) == 3
    assert all(re.search(r"(?s)start #0 all_reduce.*dot_general.*done #0", schedule) for schedule in schedules)
    expected = run_on(jax.local_devices(backend="cpu")[0], jax.grad(loss), weights, x)
    jax.tree.map(assert_holds, gradients, jax.device_get(expected))


def check_jit_and_pmap(number):
    mesh = Mesh(jax.devices(), "x")
    a, b = random((32, 256), jnp.bfloat16), random((256, 32), jnp.bfloat16)
    product = jax.jit(
        lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.float32), out_shardings=NamedSharding(mesh, P())
    )
    for specs in [(P(None, "x"), P("x")), (P(), P())]:
        result = product(*jax.device_put((a, b), tuple(NamedSharding(mesh, spec) for spec in specs)))
        assert_holds(result, a.astype(np.float32) @ b.astype(np.float32), 1e-3)
        # These targets round differently, and yet all copies have the same bits.
        for shard in result.addressable_shards:
            multihost_utils.assert_equal(np.asarray(shard.data))
    totals = jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.arange(2, dtype=np.int32) + 10 * number)
    np.testing.assert_array_equal(totals, [22, 22])
    np.testing.assert_array_equal(multihost_utils.process_allgather(np.int32(number)), [0, 1])
    assert multihost_utils.broadcast_one_to_all(np.int32(5 + number)) == 5


def check_device_put(number):
    x = random((4, 6))
    first, second = (NamedSharding(Mesh(jax.local_devices(process), "x"), P("x")) for process in range(2))
    there = jax.device_put(jax.device_put(x, first), second)
    assert len(there.addressable_shards) == 2 * number
    assert_holds(there, x)
    # One process has no device in this program.
    assert_holds(jax.device_put(jax.jit(lambda x: x - x.mean(0))(there), first), x - x.mean(0))

    devices = jax.devices()
    source, destination = (NamedSharding(Mesh([devices[id]], "x"), P()) for id in (0, 3))
    assert_holds(jax.device_put(jax.device_put(x[:0], source), destination), x[:0])
    by_columns = jax.jit(jnp.negative, out_shardings=Format(Layout((1, 0)), source))(jax.device_put(x, source))
    assert_holds(jax.device_put(by_columns, destination), -x)


def caught_signals():
    return int(re.search(r"SigCgt:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16) & (2**31 - 1)


def everything(number):
    check_devices(number)
    assert "libucp" not in Path("/proc/self/maps").read_text()
    signals = caught_signals()
    check_collectives()
    check_ragged()
    check_overlap()
    check_jit_and_pmap(number)
    check_device_put(number)
    assert ("libucp" in Path("/proc/self/maps").read_text()) == ("PJRT_ROCM_RCCL_LIBRARY" not in os.environ)
    assert caught_signals() == signals


def test_devices_programs_and_transfers_through_ucx():
    launch(everything, MIXED, slices=[7, 3])


@pytest.mark.once
def test_devices_programs_and_transfers_through_rccl(tmp_path):
    launch(everything, MIXED, slices=[7, 3], **transport("rccl", tmp_path))
    assert rccl_calls(tmp_path) == {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend", "ncclRecv"}


def swap(number):
    devices, x = jax.devices(), random((3, 100_000))
    source, destination = (Mesh([devices[id] for id in ids], "x") for ids in ([0, 2, 4], [3, 1, 0]))
    assert_holds(jax.device_put(spread(source, x, P("x")), NamedSharding(destination, P("x"))), x)


def test_processes_that_send_to_each_other_in_one_device_put():
    launch(swap, ["gfx942,gfx942"] * 3)


def share_a_cache_and_a_checkpoint(number, folder):
    import orbax.checkpoint as ocp

    jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    hits = []
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
    mesh = Mesh(jax.devices(), "x")
    x = random((8, 300))
    shares = spread(mesh, x, P("x"))

    def compile_here():
        return jax.jit(lambda x: x - x.mean(0)).lower(shares).compile()

    def compile_there():
        return jax.jit(lambda x: x - x.mean(0)).lower(shares).compile()

    # Each process has the program from other lines, and neither from the cache.
    with jax._src.config.enable_compilation_cache(False):
        fingerprint = [compile_here, compile_there][number]().runtime_executable().fingerprint
    multihost_utils.assert_equal(np.frombuffer(fingerprint, np.uint8))
    jax.experimental.compilation_cache.compilation_cache.reset_cache()

    # Process 0 compiles, and process 1 runs what it finds in the cache.
    if number == 1:
        meet("written")
    hits.clear()
    program = compile_here()
    assert sum(hits) == number
    if number == 0:
        meet("written")
    assert_holds(program(shares), x - x.mean(0))

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", {"x": shares})
        checkpointer.wait_until_finished()
        like = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, P(None, "x")))
        assert_holds(checkpointer.restore(folder / "checkpoint", {"x": like})["x"], x)


@pytest.mark.once
def test_fingerprints_the_compilation_cache_and_an_orbax_checkpoint(tmp_path):
    launch(share_a_cache_and_a_checkpoint, MIXED, arguments={"folder": tmp_path})


def add_up(number):
    mesh = Mesh(jax.devices(), "x")
    x = random((2, 1000))
    assert_holds(jax.jit(lambda x: x.sum(0))(spread(mesh, x, P("x"))), x.sum(0))
    assert simulator.counters()["launches"] > 0


@pytest.mark.once
@pytest.mark.parametrize(("fault", "cause"), [("launch", "invalid device function"), ("bytes", "wrong bytes")])
def test_all_fall_back_on_ucx_if_rccl_starts_and_fails_in_one(fault, cause, tmp_path):
    each = {1: {"STAND_IN_FAULT": fault}}
    for output in launch(add_up, ["gfx942", "gfx1103"], each=each, **transport("rccl", tmp_path)):
        assert re.search(f"use UCX.*cannot use RCCL: in process 1, .*{cause}", output)
    assert rccl_calls(tmp_path) == {"ncclAllGather", "ncclCommAbort"}
