"""Executables that releases have stored. Each runs as it is on gfx942, and from its source on another target.

A release stores its own by running this file with its number. The programs that are stored must not change.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, gpus, random
from jax.experimental import pallas as pl
from jax.extend.backend import get_compile_options
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

FIXTURES = Path(__file__).with_name("fixtures")
BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
X, W = random((8, 6)), random((6, 8))


def sharded(mesh, x, w):
    """Sums, gathers, permutes and exchanges, in a loop whose end the devices decide."""
    shift = lambda y: jax.lax.ppermute(y, "x", [(0, 1), (1, 0)])  # noqa: E731
    swap = jax.shard_map(shift, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    y = jax.lax.with_sharding_constraint(x @ w, NamedSharding(mesh, P("x")))
    y = jax.lax.while_loop(lambda y: abs(y).max() > 1, lambda y: swap(y) / 2, y)
    return jax.lax.with_sharding_constraint(y, NamedSharding(mesh, P(None, "x"))) + jnp.sort(y.sum(0))


def with_kernels(mesh, x, w):
    """Adds a Pallas kernel, a factorisation and a visit to host memory."""

    def kernel(source, target):
        target[...] = source[...] * 2 + 1

    is_cpu = mesh.devices[0].platform == "cpu"
    call = pl.pallas_call(kernel, jax.ShapeDtypeStruct((4, 8), x.dtype), interpret=is_cpu)
    y = jax.shard_map(call, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)(sharded(mesh, x, w))
    if not is_cpu:
        y = jax.device_put(jax.device_put(y, jax.memory.Space.Host), jax.memory.Space.Device)
    return jnp.linalg.cholesky(y @ y.T + 50 * jnp.eye(8))


PROGRAMS = {"0.1": sharded, "0.2": with_kernels}


def prepare(program, devices):
    """The jitted program and its arguments."""
    mesh = Mesh(devices, ("x",))
    arguments = jax.device_put((X, W), (NamedSharding(mesh, P(None, "x")), NamedSharding(mesh, P("x"))))
    return jax.jit(lambda x, w: program(mesh, x, w), out_shardings=NamedSharding(mesh, P())), arguments


def serialize(function, arguments, device):
    """What jaxlib puts before an executable, and the executable."""
    data = device.client.serialize_executable(function.lower(*arguments).compile().runtime_executable())
    return data[: data.index(BUNDLE)], data[data.index(BUNDLE) :]


@pytest.mark.parametrize("targets", [("gfx942", "gfx942"), ("gfx906", "gfx1201")], ids="+".join)
@pytest.mark.parametrize("release", PROGRAMS)
def test_a_sharded_executable_of_each_release_runs(release, targets):
    devices = gpus(*targets)
    function, arguments = prepare(lambda mesh, x, w: x @ w, devices)
    header, _ = serialize(function, arguments, devices[0])
    options = get_compile_options(num_replicas=1, num_partitions=2, device_assignment=np.array([devices]))
    stored = (FIXTURES / f"release-{release}-sharded.bin").read_bytes()
    executable = devices[0].client.deserialize_executable(header + stored, devices, options)
    (copies,) = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
    reference, arguments = prepare(PROGRAMS[release], jax.devices("cpu")[:2])
    assert_close(list(copies), [reference(*arguments)] * 2)


if __name__ == "__main__":
    # Source lines would name the writer's folders.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    release = sys.argv[1]
    devices = gpus("gfx942", "gfx942")
    _, data = serialize(*prepare(PROGRAMS[release], devices), devices[0])
    (FIXTURES / f"release-{release}-sharded.bin").write_bytes(data)
