"""The factorisations that Python lowers, on sharded batches: in explicit mode, and in `shard_map`."""

import jax
import jax.numpy as jnp
import pytest
from harness import random
from jax import P
from jax.lax import linalg
from jax.sharding import AxisType, NamedSharding
from meshes import MIXED, check_sharded, mesh_of

MODES = {
    "explicit": lambda function: function,
    "manual": lambda function: jax.shard_map(function, out_specs=P("x")),
    "partly manual": lambda function: jax.shard_map(function, out_specs=P("x"), axis_names={"x"}),
}


@pytest.mark.parametrize("mode", MODES)
def test_small_matrices_give_the_cpus_results(mode):
    def function(a):
        bands = a[:, 0].at[:, 0].set(0), a[:, 1] + 9, a[:, 2].at[:, -1].set(0)
        return jnp.linalg.svdvals(a), linalg.tridiagonal_solve(*bands, a), linalg.hessenberg(a)

    mesh = mesh_of(MIXED, AxisType.Explicit, x=2, y=2)
    check_sharded(mesh, lambda a: MODES[mode](function)(a), (random((4, 5, 5)),), (P("x"),))


@pytest.mark.parametrize("mode", MODES)
def test_large_matrices_are_factored_where_they_lie(mode):
    mesh = mesh_of(MIXED, AxisType.Explicit, x=2, y=2)
    a = jax.ShapeDtypeStruct((4, 300, 300), jnp.float32, sharding=NamedSharding(mesh, P("x")))
    with jax.set_mesh(mesh):
        text = jax.jit(MODES[mode](lambda a: (linalg.svd(a), linalg.eigh(a)))).lower(a).compile().as_text()
    assert "f32[2,300,300]" in text
    assert "f32[4,300,300]" not in text
    assert "@hip" not in text
