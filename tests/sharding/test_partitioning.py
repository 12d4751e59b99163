"""`jit` on sharded arrays: programs that the compiler partitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, random, run_python
from jax import P, lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding
from meshes import ALIKE, MIXED, assert_copies_are_identical, check_sharded, count_sharded, mesh_of, place, run_sharded

ROWS = 64
KERNEL = random((1, 1, 3, 3))


def convolve(x, kernel=KERNEL):
    return lax.conv(x[None, None], kernel, (1, 1), "SAME")[0, 0]


def filter_gradient(x):
    return convolve(x, jax.grad(lambda kernel: jnp.mean(convolve(x, kernel) ** 2))(KERNEL))


def pick_in_rows(x):
    return jnp.take_along_axis(x, jnp.argsort(x, axis=1)[:, :3], axis=1)


# Each is given an array that is cut by rows, and may move so many of its rows into a device.
PROGRAMS = {
    "elementwise": (lambda x: jnp.tanh(x) * jnp.arange(ROWS)[:, None], 0),
    "movement": (lambda x: x.reshape(8, 8, 16).transpose(2, 0, 1)[::-1, :, 1:].transpose(1, 0, 2), 0),
    "stencil": (lambda x: jnp.pad(x[2:] - 2 * x[1:-1] + x[:-2], ((1, 1), (0, 0))), 6),
    "roll": (lambda x: jnp.roll(x, 1, axis=0), 3),
    "reductions": (lambda x: x - x.mean(0) + x.argmax(0) + x.max(1, keepdims=True), 9),
    "products": (lambda x: x @ (x.T @ x), 24),
    "convolution": (convolve, 2),
    "gradient of a convolution": (filter_gradient, 8),
    "gather and scatter": (jax.grad(lambda x: pick_in_rows(x).prod(1).sum()), 0),
    "loop": (lambda x: lax.fori_loop(0, 3, lambda i, y: lax.cond(i == 1, jnp.sin, jnp.cos, y) + x, x * 0), 0),
    "lookup": (lambda x: x.at[jnp.array([63, 17])].add(x[jnp.array([40, 2])]), 6),
    "loop over rows": (lambda x: lax.fori_loop(14, 18, lambda i, y: y.at[i + 1].set(y[i] * 2), x), 12),
    "random": (lambda x: x + jax.random.uniform(jax.random.key(0), x.shape), 0),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_are_truly_partitioned(name):
    (function, rows), mesh, x = PROGRAMS[name], mesh_of(ALIKE, x=4), random((ROWS, 16))
    result = check_sharded(mesh, function, (x,), (P("x"),), tolerance=1e-4)
    assert result.sharding.is_equivalent_to(NamedSharding(mesh, P("x")), result.ndim)
    assert count_sharded(mesh, function, (x,), (P("x"),))["peer_bytes_received"] <= rows * x[0].nbytes


def test_an_array_goes_from_any_sharding_to_any_other():
    mesh, x = mesh_of(MIXED, x=2, y=2), random((8, 4), np.int32)
    specs = [P(), P("y"), P("y", "x"), P(None, ("x", "y")), P(("y", "x"))]
    results = run_sharded(
        mesh, lambda x: [lax.with_sharding_constraint(x, spec) for spec in specs], (x,), (P("x", "y"),)
    )
    for result, spec in zip(results, specs, strict=True):
        assert result.sharding.spec == spec
        for shard in result.addressable_shards:
            assert_close(shard.data, x[shard.index])


def test_explicit_mode_keeps_a_product_unreduced_until_asked():
    mesh, a, b = mesh_of(ALIKE, AxisType.Explicit, x=2, y=2), random((4, 8)), random((8, 6))
    product = lambda a, b: jnp.dot(a, b, out_sharding=P("x", unreduced={"y"}))  # noqa: E731
    assert count_sharded(mesh, product, (a, b), (P("x", "y"), P("y")))["peer_bytes_received"] == 0
    terms = run_sharded(mesh, product, (a, b), (P("x", "y"), P("y")))
    assert_close(terms.addressable_shards[1].data, a[:2, 4:] @ b[4:])
    with jax.set_mesh(mesh):
        assert_close(jax.reshard(terms, P(None, "y")), a @ b)


def test_gradients_that_accumulate_unreduced_in_loops_are_summed_once():
    def loss(layers, x):
        return lax.scan(lambda x, layer: (jnp.tanh(x @ layer), None), x, layers)[0].sum()

    def step(layers, batches):
        def accumulate(total, x):
            return total + jax.grad(loss)(layers, x), None

        zeros = jax.reshard(jnp.zeros_like(layers), P(unreduced={"x"}))
        return jax.reshard(lax.scan(accumulate, zeros, batches)[0], P())

    mesh, specs = mesh_of(ALIKE, AxisType.Explicit, x=4), (P(reduced={"x"}), P(None, "x"))
    arguments = random((3, 8, 8)) / 3, random((5, 8, 8))
    check_sharded(mesh, step, arguments, specs, tolerance=1e-4)
    assert count_sharded(mesh, step, arguments, specs)["peer_bytes_received"] == 1.5 * arguments[0].nbytes


def test_a_function_with_custom_partitioning_moves_no_more_than_its_rule_needs():
    normalize = custom_partitioning(lambda x: x / jnp.linalg.norm(x, axis=1, keepdims=True))
    normalize.def_partition(
        lambda mesh, x, y: (mesh, normalize.fun, y.sharding, (y.sharding,)), sharding_rule="i j->i j"
    )
    mesh, x = mesh_of(ALIKE, x=4), random((8, 4))
    assert check_sharded(mesh, lambda x: normalize(x), (x,), (P("x"),)).sharding.spec == P("x")
    assert count_sharded(mesh, lambda x: normalize(x), (x,), (P("x"),))["peer_bytes_received"] == 0


def test_the_shardings_inside_a_program_are_reported_once():
    mesh, seen = mesh_of(MIXED[::-1], x=2, y=2), []

    def inspect(name, array):
        jax.debug.inspect_array_sharding(array, callback=lambda sharding: seen.append((name, sharding.spec)))

    @jax.jit
    def function(x):
        for name, array in {"columns": x.sum(0), "total": x.sum(), "transposed": x.T}.items():
            inspect(name, array)
        inspect("keys", jax.vmap(jax.random.key)(x[:, 0].astype(int)))
        jax.shard_map(lambda x: inspect("manual", x), in_specs=P("x"), out_specs=None)(x)

    with jax.set_mesh(mesh):
        for _ in range(2):
            function(place(mesh, random((8, 4)), P("y", "x")))
    expected = {"columns": P("x"), "keys": P("y"), "manual": P(), "total": P(), "transposed": P("x", "y")}
    assert sorted(seen) == list(expected.items())


def test_an_array_from_the_stateful_generator_has_equal_copies_and_unequal_shards():
    def function(x):
        local = jax.shard_map(lambda x: x + lax.rng_uniform(0.0, 1.0, (1,)), in_specs=P("x"), out_specs=P("x"))
        return lax.rng_uniform(0.0, 1.0, (3,)), local(x)

    whole, parts = run_sharded(mesh_of(MIXED, x=4), function, (np.zeros(4, np.float32),), (P("x"),))
    assert_copies_are_identical(whole)
    assert len(set(parts.tolist())) == 4


def test_a_sharded_argument_can_be_donated():
    mesh = mesh_of(ALIKE, x=4)
    x = place(mesh, random((8, 4)), P("x"))
    assert_close(jax.jit(lambda x: x + 1, donate_argnums=0)(x), random((8, 4)) + 1)
    assert x.is_deleted()


@pytest.mark.once
def test_any_other_operation_gathers_its_operands_and_the_log_says_so():
    code = """
        import jax, numpy as np
        mesh = jax.sharding.Mesh(jax.devices(), "x")
        x = jax.device_put(np.arange(8.0)[::-1], jax.NamedSharding(mesh, jax.P("x")))
        print(jax.jit(jax.numpy.sort)(x))
    """
    process = run_python(code, simulate="gfx906,gfx908")
    assert process.stdout == "[0. 1. 2. 3. 4. 5. 6. 7.]\n"
    assert "sort from jit(sort)" in process.stderr
    assert "gathers" in process.stderr


def test_an_array_of_constants_takes_the_sharding_that_it_is_to_share():
    shard_alike = pytest.importorskip("jax.experimental.shard_alike", reason="JAX 0.12 has none").shard_alike
    mesh, seen = mesh_of(ALIKE, x=4), []

    def function(x):
        x, y = shard_alike(x, jnp.arange(8.0))
        jax.debug.inspect_array_sharding(y, callback=seen.append)
        return x + y

    jax.jit(function)(jax.device_put(random(8), NamedSharding(mesh, P("x")))).block_until_ready()
    assert [sharding.shard_shape((8,)) for sharding in seen] == [(2,)]


def test_a_partitioned_callback_gets_each_devices_parts():
    mesh, seen = mesh_of(ALIKE, x=2, y=2), []
    x = jax.device_put(np.arange(4).reshape(2, 2), NamedSharding(mesh, P("y", "x")))
    note = lambda part, total: seen.append((part.tolist(), int(total)))  # noqa: E731
    jax.jit(lambda x: jax.debug.callback(note, x, x.sum(), partitioned=True))(x)
    jax.effects_barrier()
    assert seen == [([[0]], 6), ([[2]], 6), ([[1]], 6), ([[3]], 6)]


def test_a_batch_that_the_host_factorises_is_not_gathered():
    mesh, x = mesh_of(ALIKE, x=4), random((8, 5, 5))
    assert check_sharded(mesh, jnp.linalg.eigvals, (x,), (P("x"),)).sharding.spec == P("x")
    assert count_sharded(mesh, jnp.linalg.eigvals, (x,), (P("x"),))["peer_bytes_received"] == 0
    check_sharded(mesh, jnp.linalg.eigvals, (x[:, :4, :4],), (P(None, "x"),))
