"""What is sharded stays so: no device holds a whole array, or the log says that it does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import random, run_python
from jax import P, lax
from jax.sharding import NamedSharding
from meshes import ALIKE, EIGHT, check_sharded, mesh_of, run_sharded

BOTH = ("x", "y")


def rows_of(x):
    return lax.with_sharding_constraint(jnp.arange(16) * 137 % len(x), P(BOTH))


def rbg_noise(x):
    return x + jax.random.uniform(jax.random.key(1, impl="rbg"), x.shape)


def update_caches(x):
    write = lambda cache, place: lax.dynamic_update_slice(cache, jnp.ones((1, 1)), (place, 0))  # noqa: E731
    return jax.vmap(write, (1, 0), 1)(x[..., None], jnp.arange(x.shape[1]) * 3)[..., 0]


# Each with the shardings of its argument and its result.
PROGRAMS = {
    "embedding": (jax.grad(lambda x: jnp.square(x[rows_of(x)]).sum()), P(BOTH), P(BOTH)),
    "rbg": (rbg_noise, P("x", "y"), P("x", "y")),
    "sort": (lambda x: jnp.sort(x, 0), P(BOTH), P(BOTH)),
    "roll": (lambda x: jnp.roll(x, 3, 0), P(BOTH), P(BOTH)),
    "caches": (update_caches, P("y", "x"), P("y", "x")),
    "swapped axes": (lambda x: x + 1, P("x", "y"), P("y", "x")),
    "joined axes": (lambda x: x + 1, P("x", "y"), P(None, BOTH)),
    "reversed axes": (lambda x: x + 1, P(BOTH), P(None, ("y", "x"))),
    "fewer axes": (lambda x: x + 1, P("y", "x"), P(None, "y")),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_device_holds_the_whole_array(name, capfd):
    program, given, wanted = PROGRAMS[name]
    mesh = mesh_of(EIGHT, x=2, y=4)
    function = lambda x: lax.with_sharding_constraint(program(x), wanted)  # noqa: E731
    x = random((64, 4096) if name == "sort" else (1024, 256))
    with jax.set_mesh(mesh):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, given))
        assert jax.jit(function).lower(shape).compile().memory_analysis().temp_size_in_bytes < 0.6 * x.nbytes
    check_sharded(mesh, function, (x,), (given,))
    assert "WARN" not in capfd.readouterr().err


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_sharded_random_bits_are_those_of_one_device(dtype):
    def draw(state):
        return lax.rng_bit_generator(state, (7, 3, 10), dtype)

    def sharded(state):
        state, bits = draw(state)
        return state, lax.with_sharding_constraint(jnp.pad(bits, ((0, 1), (0, 0), (0, 0))), P("x", None, "y"))[:7]

    # The counter's lower half wraps.
    state = np.uint64([5, 2**64 - 9])
    actual = run_sharded(mesh_of(ALIKE, x=2, y=2), sharded, (state,), (P(),))
    jax.tree.map(np.testing.assert_array_equal, actual, jax.jit(draw)(jax.device_put(state, jax.devices("cpu")[0])))


@pytest.mark.once
def test_an_array_that_is_made_whole_is_reported_with_its_size():
    code = """
        import jax, jax.numpy as jnp
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        shaped = lambda *shape: jax.ShapeDtypeStruct(shape, "f4", sharding=rows)
        jax.jit(lambda x: jnp.sort(jnp.sort(x) * x), out_shardings=rows).lower(shaped(1 << 24)).compile()
        jax.jit(lambda x: x[x[:, 0].astype(int)], out_shardings=rows).lower(shaped(4096, 512)).compile()
        jax.jit(lambda x: jax.debug.callback(print, x)).lower(shaped(1 << 19)).compile()
    """
    [sort, gather, callback] = run_python(code, simulate="gfx942,gfx942").stderr.splitlines()
    assert "sort from" in sort
    assert sort.endswith("f32[16777216], 64.0 MiB")
    assert "gather from" in gather
    assert gather.endswith("f32[4096,512], 8.0 MiB")
    assert callback.endswith("f32[524288], 2.0 MiB")
