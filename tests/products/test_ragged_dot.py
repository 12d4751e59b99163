"""`ragged_dot` and `ragged_dot_general` with gradients: the CPU backend's results, for one dense product's work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import FAMILIES, assert_close, check, count, gpus, on, on_cpu, random
from jax import lax

BF16 = jnp.bfloat16


def whole(shape, dtype, seed=0):
    """Small whole numbers, whose products are exact in any order."""
    return np.clip(random(shape, np.int8, seed), -1, 1).astype(dtype)


def with_gradients(product):
    def both(x, w, sizes):
        result, pull = jax.vjp(lambda x, w: product(x, w, sizes), x, w)
        return result, pull((jnp.arange(result.size) % 3 - 1).reshape(result.shape).astype(result.dtype))

    return both


@on(*FAMILIES)
def test_every_family(device):
    sizes = np.int32([70, 0, 3, 100, 1])
    check(with_gradients(lax.ragged_dot), whole((190, 72), BF16), whole((5, 72, 40), BF16, 1), sizes, tolerance=0)


@pytest.mark.parametrize("sizes", [[0, 0, 0], [0, 0, 50], [50, 0, 0], [30, 30, 30], [40, -20, 10]])
@on("gfx950", "gfx1151")
def test_groups_may_be_empty_or_overrun_the_rows(device, sizes):
    arguments = whole((50, 19), np.float32), whole((3, 19, 21), np.float32, 1), np.int32(sizes)
    check(with_gradients(lax.ragged_dot), *arguments, tolerance=0)


@pytest.mark.parametrize(
    ("dims", "ragged", "group", "lhs", "rhs", "sizes"),
    [
        ((([1], [2]), ([], [])), 0, [1], (40, 24), (16, 3, 24), (3,)),
        ((([2], [2]), ([0], [0])), 1, [1], (2, 40, 24), (2, 3, 24, 16), (2, 3)),
        ((([2], [1]), ([], [])), 1, [0], (2, 40, 24), (3, 24, 16), (2, 3)),
        ((([1], [0]), ([], [])), 1, [], (24, 40), (40, 16), (3,)),
        ((([0, 1], [0, 1]), ([], [])), 1, [], (2, 40, 24), (2, 40, 16), (2, 3)),
    ],
)
def test_general_dimensions(device, dims, ragged, group, lhs, rhs, sizes):
    def product(x, w, sizes):
        return lax.ragged_dot_general(x, w, sizes, lax.RaggedDotDimensionNumbers(dims, [ragged], group))

    check(product, whole(lhs, BF16), whole(rhs, BF16, 1), np.abs(random(sizes, np.int32)) + 4, tolerance=0)


@on("gfx942", "gfx950", "gfx1201")
def test_the_work_is_near_that_of_one_dense_product(device):
    x, w = whole((4096, 128), BF16), whole((8, 128, 128), BF16, 1)
    sizes = np.int32([513, 511, 700, 325, 513, 511, 900, 123])
    ragged = count(with_gradients(lax.ragged_dot), x, w, sizes)
    dense = count(with_gradients(lambda x, w, _: x @ w), x, w[0], sizes)
    assert ragged["matrix_instructions"] <= 1.3 * dense["matrix_instructions"]


@pytest.mark.parametrize("specs", [(jax.P("x"), jax.P()), (jax.P(), jax.P("x")), (jax.P(), jax.P(None, None, "x"))])
def test_sharded_by_rows_groups_or_columns(specs):
    mesh = jax.sharding.Mesh(gpus("gfx942", "gfx942"), ("x",))
    arguments = whole((64, 32), np.float32), whole((4, 32, 32), np.float32, 1), np.int32([10, 30, 0, 20])
    placed = [jax.NamedSharding(mesh, spec) for spec in (*specs, jax.P())]
    function = jax.jit(with_gradients(lax.ragged_dot))
    assert_close(function(*jax.device_put(list(arguments), placed)), on_cpu(function, *arguments))
    shapes = [((8192, 256), BF16), ((64, 256, 256), BF16), ((64,), np.int32)]
    large = [jax.ShapeDtypeStruct(*shape, sharding=place) for shape, place in zip(shapes, placed, strict=True)]
    assert function.lower(*large).compile().memory_analysis().temp_size_in_bytes < 64 << 20
