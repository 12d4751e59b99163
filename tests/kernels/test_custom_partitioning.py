"""`custom_partitioning`, around functions that the compiler could not partition itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, gpus, random
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.usefixtures("handlers")


@pytest.fixture
def mesh():
    return Mesh(np.reshape(gpus(*["gfx942"] * 4), (2, 2)), ("a", "b"))


def opaque(x):
    return jax.ffi.ffi_call("CopyBytes", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def product(asked):
    """`x @ y`, which notes the shardings that it is asked about."""
    function = custom_partitioning(lambda x, y: opaque(x) @ opaque(y))

    def partition(mesh, arguments, result):
        x, y = (argument.sharding.spec for argument in arguments)
        asked.append((x, y, result.sharding.spec))
        inputs = NamedSharding(mesh, x), NamedSharding(mesh, P(x[1]))
        summed = lambda part: jax.lax.psum(part, x[1]) if x[1] else part  # noqa: E731
        return mesh, lambda x, y: summed(opaque(x) @ opaque(y)), NamedSharding(mesh, P(x[0])), inputs

    function.def_partition(partition, sharding_rule="i k, k j -> i j")
    return function


def test_shardings_travel_by_the_rule_and_each_device_runs_what_partition_returns(mesh):
    asked = []
    first, second = product(asked), product(asked)
    x, y, z = random((8, 6)), random((6, 4)), random((4, 2))
    arguments = jax.device_put((x, y, z), tuple(NamedSharding(mesh, spec) for spec in (P("a", "b"), P("b"), P())))
    function = jax.jit(lambda x, y, z: second(jnp.tanh(first(x + 1, y)), z))
    assert_close(function(*arguments), np.tanh((x + 1) @ y) @ z)
    assert asked == [(P("a", "b"), P("b", None), P("a", None)), (P("a", None), P(None, None), P("a", None))]
    text = function.lower(*arguments).compile().as_text()
    assert (text.count("all-gather"), text.count(" all-reduce(")) == (0, 1)


def test_a_results_sharding_reaches_the_operands_through_compound_factors_and_loops(mesh):
    asked = []
    split = custom_partitioning(lambda x: opaque(x).reshape(-1, 3))

    def partition(mesh, arguments, result):
        asked.append(arguments[0].sharding.spec)
        return mesh, lambda x: opaque(x).reshape(-1, 3), result.sharding, (arguments[0].sharding,)

    split.def_partition(partition, sharding_rule="(i j) -> i j")
    looped = lambda: jax.lax.fori_loop(0, 2, lambda i, y: y + split(jnp.arange(12.0) * i), jnp.zeros((4, 3)))  # noqa: E731
    result = jax.jit(looped, out_shardings=NamedSharding(mesh, P("b")))()
    assert_close(result, np.arange(12, dtype="f").reshape(4, 3))
    assert asked == [P("b")]


def test_on_one_device_and_in_a_shard_map_the_function_runs_as_it_is(mesh):
    asked = []
    x, y = random((8, 6)), random((6, 4))
    assert_close(jax.jit(product(asked))(x, y), x @ y)
    mapped = jax.shard_map(product(asked), mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"), check_vma=False)
    assert_close(jax.jit(mapped)(x, y), x @ y)
    assert asked == []


def test_tiles_of_the_wrong_shape_are_an_error(mesh):
    function = custom_partitioning(lambda x: x * 2)
    wrong = lambda mesh, arguments, result: (mesh, lambda x: x[:1], result.sharding, (arguments[0].sharding,))  # noqa: E731
    function.def_partition(wrong, sharding_rule="i -> i")
    with pytest.raises(ValueError, match="Mismatch in result shapes"):
        jax.jit(function)(jax.device_put(random(8), NamedSharding(mesh, P("a"))))
