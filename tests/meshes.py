"""What the tests of sharded programs share: meshes, comparing with the CPU backend, and counting work."""

import jax
import numpy as np
import pytest
from harness import IS_SIMULATED, assert_close, gpus, random
from jax.sharding import AxisType, Mesh, NamedSharding

import pjrt_rocm

ALIKE = ("gfx942",) * 4
MIXED = ("gfx942", "gfx1100", "gfx942", "gfx1201")
PAIR = ("gfx906", "gfx908")
EIGHT = (None,) * 8


def mesh_of(targets, axis_type=AxisType.Auto, **sizes):
    """A mesh with these axes over devices of these targets; on real GPUs, over as many of any target."""
    devices = gpus(*(targets if IS_SIMULATED else [None] * len(targets)))
    return Mesh(np.reshape(devices, tuple(sizes.values())), tuple(sizes), axis_types=(axis_type,) * len(sizes))


def place(mesh, arrays, specs):
    return jax.device_put(arrays, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))


def run_sharded(mesh, function, arguments, specs):
    with jax.set_mesh(mesh):
        return jax.block_until_ready(jax.jit(function)(*place(mesh, arguments, specs)))


def check_sharded(mesh, function, arguments, specs, tolerance=None):
    """Asserts that a function gives on `mesh` what it gives on a mesh of CPUs, and returns that."""
    cpus = np.reshape(jax.devices("cpu")[: mesh.size], mesh.devices.shape)
    actual = run_sharded(mesh, function, arguments, specs)
    expected = run_sharded(Mesh(cpus, mesh.axis_names, axis_types=mesh.axis_types), function, arguments, specs)
    assert_close(actual, expected, tolerance)
    jax.tree.map(assert_copies_are_identical, actual)
    return actual


def assert_copies_are_identical(array):
    tiles = {}
    for shard in array.addressable_shards:
        bits = np.asarray(shard.data).tobytes()
        assert tiles.setdefault(str(shard.index), bits) == bits


def count_sharded(mesh, function, arguments, specs):
    """The most by which one run raises each of the simulator's counters on any device of `mesh`."""
    if not IS_SIMULATED:
        pytest.skip("needs the simulator's counters")
    with jax.set_mesh(mesh):
        arguments = jax.block_until_ready(place(mesh, arguments, specs))
        compiled = jax.jit(function).lower(*arguments).compile()
        before = [pjrt_rocm.simulator.counters(device.id) for device in mesh.devices.flat]
        jax.block_until_ready(compiled(*arguments))
    after = [pjrt_rocm.simulator.counters(device.id) for device in mesh.devices.flat]
    return {name: max(new[name] - old[name] for old, new in zip(before, after, strict=True)) for name in after[0]}


def ragged_problem(devices, width, dtype=np.float32):
    """The arguments and the result of two slices from each device to each, of which some reach out of the arrays."""
    generator = np.random.default_rng(devices)
    slices, rows = 2 * devices, 10 * devices
    x, base = random((devices, 500, width), dtype), random((devices, rows, width), dtype, seed=1)
    starts, sizes = generator.integers(0, 495, (devices, slices)), generator.integers(0, 6, (devices, slices))
    landings = np.array([[10 * sender + 5 * (number % 2) for number in range(slices)] for sender in range(devices)])
    starts[0, 1:3], sizes[0, 1:3] = (498, -2), 4
    landings[-1, 1], sizes[-1, 1] = rows - 2, 5
    expected, moved = base.copy(), np.zeros(devices, int)
    for sender, number, row in np.ndindex(devices, slices, 5):
        start, landing = starts[sender, number] + row, landings[sender, number] + row
        if row < sizes[sender, number] and 0 <= start < 500 and landing < rows:
            expected[number // 2, landing] = x[sender, start]
            moved[number // 2] += x[0, 0].nbytes * (sender != number // 2)
    received = sizes.reshape(devices, devices, 2).swapaxes(0, 1)
    lists = [np.int32(each).ravel() for each in (starts, sizes, landings, received)]
    return (x.reshape(-1, width), base.reshape(-1, width), *lists), expected.reshape(-1, width), moved


def ragged(*arrays):
    return jax.lax.ragged_all_to_all(*arrays, axis_name="x")
