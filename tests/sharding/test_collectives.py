"""`shard_map` and `pmap`: programs that name their collectives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, gpus, isolated, random
from jax import P, lax
from meshes import ALIKE, EIGHT, MIXED, PAIR, check_sharded, count_sharded, mesh_of, place, run_sharded


def mapped(function, in_specs, out_specs, **options):
    return lambda *arguments: jax.shard_map(function, in_specs=in_specs, out_specs=out_specs, **options)(*arguments)


def every_collective(x, axis):
    size = lax.axis_size(axis)
    return (
        lax.psum(x, axis),
        lax.pmax(x, axis),
        lax.pmin(x, axis),
        lax.all_gather(x, axis, axis=1, tiled=True),
        lax.psum_scatter(x, axis, scatter_dimension=1, tiled=True),
        lax.all_to_all(x, axis, 1, 0, tiled=True),
        lax.ppermute(x, axis, [(source, source + 1) for source in range(size - 1)]),
        x + lax.axis_index(axis),
    )


@pytest.mark.parametrize(
    ("targets", "sizes", "axis"),
    [
        (PAIR, {"x": 2}, "x"),
        (MIXED[::-1], {"x": 2, "y": 2}, "x"),
        (ALIKE[:3], {"x": 3}, "x"),
        (ALIKE + PAIR + MIXED[1::2], {"x": 2, "y": 2, "z": 2}, ("x", "z")),
    ],
)
def test_every_collective(targets, sizes, axis):
    spec = P(tuple(sizes))
    function = mapped(lambda x: every_collective(x, axis), spec, spec, check_vma=False)
    check_sharded(mesh_of(targets, **sizes), function, (random((24, 12)),), (spec,))


def test_collectives_in_loops_and_branches_under_grad():
    def local(x):
        def step(carry, number):
            turned = lax.ppermute(carry, "x", [(0, 1), (1, 0)])
            return lax.cond(number == 1, lambda y: y * lax.psum(y, "y"), jnp.sin, turned), None

        return lax.psum(lax.scan(step, x, jnp.arange(3))[0].sum(), ("x", "y"))

    function = jax.value_and_grad(mapped(local, P("x", "y"), P()))
    check_sharded(mesh_of(ALIKE, x=2, y=2), function, (random((4, 6)),), (P("x", "y"),))


def test_groups_may_take_different_branches():
    def local(x):
        return lax.cond(lax.axis_index("x") == 0, lambda: x + lax.psum(x, "y"), lambda: x)

    x = random((2, 2))
    result = run_sharded(mesh_of(ALIKE, x=2, y=2), mapped(local, P("x", "y"), P("x", "y")), (x,), (P("x", "y"),))
    assert_close(result, np.stack([x[0] + x[0].sum(), x[1]]))


def test_some_axes_manual_and_others_automatic():
    function = mapped(lambda x, w: lax.psum(x @ w, "x"), (P(None, "x"), P("x")), P(), axis_names={"x"})
    arguments, specs = (random((4, 8)), random((8, 6))), (P("y", "x"), P("x"))
    assert check_sharded(mesh_of(ALIKE, x=2, y=2), function, arguments, specs).sharding.spec == P("y")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_psend_and_precv_are_a_permutation():
    def local(x):
        return lax.precv(lax.psend(x, "x", [(0, 1)]), jax.ShapeDtypeStruct(x.shape, x.dtype), "x", [(0, 1)])

    result = run_sharded(mesh_of(PAIR, x=2), mapped(local, P("x"), P("x")), (random(2),), (P("x"),))
    assert_close(result, np.float32([0, random(2)[0]]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("sent", "words"), [([(1, 0)], r"no earlier one over \[\[0, 1"), ([(0, 1)] * 2, "no `recv`")])
def test_a_psend_or_precv_without_its_other_half_is_refused(sent, words):
    def local(x):
        tokens = [lax.psend(x, "x", [pair]) for pair in sent]
        return lax.precv(lax.after_all(*tokens), jax.ShapeDtypeStruct(x.shape, x.dtype), "x", [(0, 1)])

    with pytest.raises(jax.errors.JaxRuntimeError, match=words):
        run_sharded(mesh_of(PAIR, x=2), mapped(local, P("x"), P("x")), (random(2),), (P("x"),))


def test_a_ragged_all_to_all_and_its_gradient():
    # Two slices go from each of three devices to each, and land in the order of their senders with gaps between them.
    sizes = np.random.default_rng(0).integers(0, 3, (3, 6), np.int32)
    starts = (sizes.cumsum(1) - sizes).astype(np.int32)
    landings = np.int32([[5 * sender + 2 * (number % 2) for number in range(6)] for sender in range(3)])
    received = sizes.reshape(3, 3, 2).swapaxes(0, 1)
    x, base = random((3, 12, 2)), random((3, 15, 2))
    expected, is_sent = base.copy(), np.zeros_like(x)
    for sender, number in np.ndindex(3, 6):
        start, landing, size = (table[sender, number] for table in (starts, landings, sizes))
        expected[number // 2, landing : landing + size] = x[sender, start : start + size]
        is_sent[sender, start : start + size] = 1

    def function(x, *rest):
        exchange = mapped(lambda *arrays: lax.ragged_all_to_all(*arrays, axis_name="x"), P("x"), P("x"))
        return exchange(x, *rest), jax.grad(lambda x: exchange(x, *rest).sum())(x)

    arguments = (x.reshape(-1, 2), base.reshape(-1, 2), *map(np.ravel, (starts, sizes, landings, received)))
    results = run_sharded(mesh_of(MIXED[:3], x=3), function, arguments, (P("x"),) * 6)
    assert_close(results, (expected.reshape(-1, 2), is_sent.reshape(-1, 2)))


def test_pmap_with_groups_of_different_sizes():
    x = random((4, 3))
    function = jax.pmap(lambda x: lax.psum(x, "i", axis_index_groups=[[3], [0, 1, 2]]), "i", devices=gpus(*[None] * 4))
    assert_close(function(x), np.stack([x[:3].sum(0)] * 3 + [x[3]]))


def test_an_all_reduce_moves_its_size_one_and_a_half_times_on_four_devices():
    x = random((4, 10_001))
    counts = count_sharded(mesh_of(ALIKE, x=4), mapped(lambda x: lax.psum(x, "x"), P("x"), P()), (x,), (P("x"),))
    assert counts["peer_bytes_received"] == pytest.approx(1.5 * x[0].nbytes, rel=0.01)


def test_small_all_reduces_are_combined():
    arrays = tuple(random((4, 5), seed=seed) for seed in range(20))
    function = mapped(lambda *arrays: jnp.concatenate([lax.psum(x, "x") for x in arrays]), P("x"), P())
    check_sharded(mesh_of(ALIKE, x=4), function, arrays, (P("x"),) * 20)
    assert count_sharded(mesh_of(ALIKE, x=4), function, arrays, (P("x"),) * 20)["launches"] <= 3


@isolated(",".join(ALIKE))
def test_collectives_add_no_host_wait():
    """Apart from the suite, whose allocator frees buffers in the background, which counts as waiting."""
    function = mapped(lambda x: lax.fori_loop(0, 20, lambda _, y: y + lax.psum(y, "x"), x), P("x"), P("x"))
    assert count_sharded(mesh_of(ALIKE, x=4), function, (random((4, 200)),), (P("x"),))["host_waits"] <= 2


def test_replicated_results_have_the_same_bits_on_a_mixed_mesh():
    # The matrix units of these targets sum in different orders.
    def function(a, b, x):
        product = jnp.dot(a, b, preferred_element_type=jnp.float32)
        return product, product.sum(0) * x.sum()

    arguments = random((32, 256), jnp.bfloat16), random((256, 32), jnp.bfloat16), random(8)
    check_sharded(mesh_of(MIXED, x=4), function, arguments, (P(), P(), P("x")), tolerance=1e-3)


def test_a_replicated_predicate_is_taken_from_one_device():
    # The devices are given what rounding might have made of one number: some would stop before the others.
    def local(limit, x):
        return lax.while_loop(lambda c: c[0] < limit[0] * 0.75, lambda c: (c[0] + 1, lax.psum(c[1], "x")), (0.0, x))[1]

    function = mapped(local, P("x"), P("x"), check_vma=False)
    limits = np.float32([4, 4.000001, 4, 4.000001])
    result = run_sharded(mesh_of(MIXED, x=4), function, (limits, np.ones(4, np.float32)), (P("x"), P("x")))
    assert_close(result, np.full(4, 4**3, np.float32))


@isolated("gfx906,gfx908," * 3 + "gfx906,gfx908", JAX_USE_SHARDY_PARTITIONER="0")
def test_the_first_program_may_be_sharded_and_annotated_for_gspmd():
    mesh, x = mesh_of(EIGHT, x=4, y=2), random((8, 4))
    with jax.set_mesh(mesh):
        total = jax.jit(mapped(lambda x: lax.psum(x, "x"), P("x", "y"), P(None, "y")))(place(mesh, x, P("y")))
    assert_close(total, x.reshape(4, 2, 4).sum(0))
    assert total.sharding.spec == P(None, "y")
