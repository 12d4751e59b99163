"""Orbax saves arrays that a program made, and restores them for another."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from comparison import tree_mismatch
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P


def make_state() -> dict[str, jax.Array]:
    counts = jnp.arange(48 * 24).reshape(48, 24)
    return {
        "weights": jax.random.normal(jax.random.key(0), counts.shape),
        "moments": (counts % 64).astype(jnp.bfloat16),
        "quantised": (counts % 100 - 50).astype(np.int8),
    }


@jax.jit
def resume(state: dict[str, jax.Array]) -> jax.Array:
    return (state["weights"] + state["moments"]).T @ state["quantised"].astype(np.float32)


def round_trip(saved_as: Any, restored_as: Any) -> object:
    import orbax.checkpoint as ocp

    state = jax.jit(make_state, out_shardings=saved_as)()
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=restored_as), state)
    with tempfile.TemporaryDirectory() as folder, ocp.CheckpointManager(Path(folder)) as manager:
        manager.save(1, args=ocp.args.StandardSave(state))
        manager.wait_until_finished()
        restored = manager.restore(1, args=ocp.args.StandardRestore(like))
    if problem := tree_mismatch(restored, state, tolerance=0):
        raise AssertionError(f"the checkpoint changed {problem}")
    if any(x.sharding != restored_as for x in restored.values()):
        raise AssertionError(f"the arrays were not restored as {restored_as}")
    return restored, resume(restored)


def orbax_one_device() -> object:
    device = SingleDeviceSharding(jax.devices()[0])
    return round_trip(device, device)


def orbax_sharded() -> object:
    """Saves by rows and restores by columns, on two devices where there are two."""
    mesh = Mesh(jax.devices()[:2], "x")
    return round_trip(NamedSharding(mesh, P("x")), NamedSharding(mesh, P(None, "x")))


PROGRAMS = (orbax_one_device, orbax_sharded)
