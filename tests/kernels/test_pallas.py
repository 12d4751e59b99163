"""Pallas kernels of our own, in the GPU's style and in the TPU's, against plain JAX or the interpreter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import FAMILIES, count, gpus, on, on_cpu, random, run_on
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from pallas_kernels import causal_attention, matmul

BF16, F32 = jnp.bfloat16, np.float32
Shape = jax.ShapeDtypeStruct
try:
    from jax.experimental.pallas import triton as plgpu
except ImportError:
    plgpu = None
with_triton_primitives = pytest.mark.skipif(plgpu is None, reason="this JAX has no masked accesses or atomics")


def close(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        theirs = np.asarray(theirs, np.float64)
        np.testing.assert_allclose(np.asarray(ours, np.float64), theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@on(*FAMILIES)
@pytest.mark.parametrize(("dtype", "tile"), [(BF16, (64, 64, 32)), (F32, (24, 40, 20)), (np.int8, (32, 32, 80))])
def test_a_product_in_blocks_that_overhang(device, dtype, tile):
    a, b = random((100, 160), dtype), random((160, 72), dtype, 1)
    close(run_on(device, functools.partial(matmul, tile=tile, dtype=F32), a, b), a.astype(F32) @ b.astype(F32))


@pytest.mark.once
@on("gfx942", "gfx1201")
def test_products_are_on_the_matrix_unit(device):
    a = random((64, 128), BF16)
    assert (
        count(functools.partial(matmul, tile=(64, 64, 32)), a, a.T, device=device)["matrix_instructions"] == 4 * 4 * 8
    )


@on(*FAMILIES)
def test_causal_attention_under_vmap(device):
    q, k, v = (random((2, 1, 192, 1, 64), BF16, seed) for seed in range(3))
    plain = jax.vmap(functools.partial(jax.nn.dot_product_attention, is_causal=True))
    expected = on_cpu(plain, *(x.astype(F32) for x in (q, k, v)))
    close(run_on(device, jax.vmap(functools.partial(causal_attention, tile=(64, 32))), q, k, v), expected, 1e-2)


VALUES = {
    "rows": lambda x: x - x.max(-1, keepdims=True),
    "columns": lambda x: x * x.sum(0),
    "everything": lambda x: x / jnp.abs(x).sum(),
    "middle": lambda x: x.reshape(len(x), 2, -1).min(1),
    "argmax": lambda x: jnp.stack([x.argmax(1), x.argmin(1)]),
    "transposed": lambda x: x @ x.T + (x @ x.T).T,
    "chained": lambda x: jnp.tanh(x @ x.T / 9).T @ x,
    "batched": lambda x: jnp.einsum("bik,bjk->bij", *[x.reshape(len(x), 2, -1).swapaxes(0, 1)] * 2),
    "vector": lambda x: x @ x[0],
    "cumulative": lambda x: jnp.cumsum(x, 1) + lax.cummax(x, 0, reverse=True),
    "shifted": lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.roll(y, 1, 1) + y[::-1], x),
    "gathered": lambda x: x[x.argmax(1) % len(x)].at[1].set(7),
    "until": lambda x: lax.while_loop(lambda y: jnp.abs(y).max() > 0.3, lambda y: y / 2, x),
    "switched": lambda x: lax.switch((x[0, 0] > 0) + (x.sum() > 0) * 1, [jnp.sin, lambda x: x - x.mean(0), jnp.cos], x),
    "scanned": lambda x: lax.scan(lambda sum, row: (sum + row, sum.max()), x[0], x, reverse=True),
}


@pytest.mark.once
@on("gfx906", "gfx942", "gfx1151")
@pytest.mark.parametrize("shape", [(5, 6), (64, 64), (150, 330)], ids=str)
@pytest.mark.parametrize("name", VALUES)
def test_values_of_any_size(device, name, shape):
    def kernel(x, *results):
        for result, value in zip(results, jax.tree.leaves(VALUES[name](x[...])), strict=True):
            result[...] = value

    x = random(shape)
    expected = jax.tree.leaves(on_cpu(VALUES[name], x))
    close(
        run_on(device, pl.pallas_call(kernel, [Shape(each.shape, each.dtype) for each in expected]), x), expected, 1e-4
    )


def test_indexers(device):
    def kernel(x, rows, out):
        out[...] = x[1, :4, 2:10:2]
        out[1:3, pl.ds(rows[0], 2)] += x[rows[1:3], 0, :2]
        out.at[:, 1][rows[:2]] = x[0, rows[2:4], rows[:2]]
        out[3] = jax.ref.swap(out, 0, out[2] * 2)

    x, rows = random((3, 5, 11)), np.int32([2, 1, 0, 3])
    expected = x[1, :4, 2:10:2].copy()
    expected[1:3, 2:4] += x[rows[1:3], 0, :2]
    expected[rows[:2], 1] = x[0, rows[2:4], rows[:2]]
    expected[[3, 0]] = expected[0], expected[2] * 2
    close(run_on(device, pl.pallas_call(kernel, Shape((4, 4), F32)), x, rows), expected)


@pytest.mark.parametrize("index", [-(2**31), -5, 8, 10**6, 2**31 - 1])
def test_no_index_reaches_outside_its_array(device, index):
    def kernel(x, at, _, out):
        out[0, :] = x[at[0], :]
        out[pl.ds(at[0], 2), :] = jnp.ones((2, 64), F32)
        out[1, :] = x[1, jnp.full(64, at[0]) * 64]

    call = pl.pallas_call(kernel, Shape((8, 64), F32), input_output_aliases={2: 0})
    x = random((8, 64))
    result = np.asarray(run_on(device, call, x, np.int32([index]), x))
    np.testing.assert_array_equal(np.delete(result, 1, 0), [np.zeros(64), *x[2:]])


def test_a_kernel_that_writes_its_input_leaves_the_callers_array(device):
    def kernel(x, out):
        x[...] *= 2
        out[...] = x[...].T

    x = random((9, 9))
    close(run_on(device, lambda x: pl.pallas_call(kernel, x)(x) + x, x), 2 * x.T + x)


@pytest.mark.parametrize("semantics", [None, ("parallel", "arbitrary")])
@pytest.mark.parametrize("rows", [8, 200])
def test_scratch_prefetched_scalars_and_steps_in_order(device, semantics, rows):
    def kernel(order, x, out, sums):
        @pl.when(pl.program_id(1) == 0)
        def _():
            sums[...] = jnp.zeros_like(sums)

        sums[...] = sums[...] / 2 + x[...] * order[pl.program_id(1)]

        @pl.when(pl.program_id(1) == pl.num_programs(1) - 1)
        def _():
            out[...] = sums[...]

    def call(order, x, steps, **options):
        spec = pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(2, steps),
            in_specs=[pl.BlockSpec((rows, 128), lambda i, j, order: (i, order[j]))],
            out_specs=pl.BlockSpec((rows, 128), lambda i, j, _: (i, 0)),
            scratch_shapes=[pltpu.VMEM((rows, 128), F32)],
        )
        options["compiler_params"] = semantics and pltpu.CompilerParams(dimension_semantics=semantics)
        return pl.pallas_call(kernel, Shape((2 * rows, 128), F32), grid_spec=spec, **options)(order, x)

    arguments = np.int32([2, 0, 3, 1]), random((2 * rows, 512)), np.int32(3)
    close(
        run_on(device, call, *arguments),
        on_cpu(functools.partial(call, interpret=True), *arguments),
    )


def test_steps_that_store_to_one_block_run_in_order(device):
    def kernel(x, out):
        out[...] = jnp.where(pl.program_id(0) == 0, 0, out[...] * 2) + x[...]

    specs = {
        "in_specs": [pl.BlockSpec((None, 50), lambda i, j: (i, j))],
        "out_specs": pl.BlockSpec((50,), lambda i, j: (j,)),
    }
    x = random((6, 150))
    call = pl.pallas_call(
        lambda x, _, out: kernel(x, out),
        Shape((150,), F32),
        grid=(6, 3),
        input_output_aliases={1: 0},
        in_specs=[*specs["in_specs"], specs["out_specs"]],
        out_specs=specs["out_specs"],
    )
    close(run_on(device, call, x, x[0]), 2.0 ** np.arange(6)[::-1] @ x)


def test_a_result_that_parallel_steps_use_as_scratch(device):
    def kernel(x, out, kept):
        kept[...] = x[...] + 1
        out[...] = kept[...].T

    x, block = random((3, 8, 8)), pl.BlockSpec((None, 8, 8), lambda i: (i, 0, 0))
    options = {"compiler_params": pltpu.CompilerParams(dimension_semantics=["parallel"]), "in_specs": [block]}
    call = pl.pallas_call(
        kernel, [x, x[0]], grid=3, out_specs=[block, pl.BlockSpec((8, 8), lambda _: (0, 0))], **options
    )
    close(run_on(device, call, x), [x.swapaxes(1, 2) + 1, x[2] + 1])


def test_a_parallel_grid_whose_size_is_data(device):
    def call(x, size):
        def kernel(_, out):
            out[pl.program_id(0)] += pl.num_programs(0)

        return pl.pallas_call(kernel, x, grid=(size,), input_output_aliases={0: 0})(x)

    for size in (0, 1500):
        np.testing.assert_array_equal(
            run_on(device, call, np.ones(2000, np.int32), size), 1 + size * (np.arange(2000) < size)
        )


@with_triton_primitives
@on("gfx906", "gfx942", "gfx1201")
def test_masks_atomics_and_a_lock(device):
    def kernel(x, *results):
        sums, greatest, lock, log = results[4:]
        row = plgpu.load(x.at[pl.program_id(0)], mask=jnp.arange(70) < 60, other=-1)
        plgpu.atomic_add(sums, jnp.arange(70) % 7, row)
        plgpu.atomic_max(greatest, (), row.max())
        lax.while_loop(lambda _: plgpu.atomic_cas(lock, 0, 1) == 1, lambda _: None, None)
        plgpu.store(log, log[...] + row, mask=jnp.arange(70) > 2)
        plgpu.atomic_xchg(lock, (), 0)

    x, starts = random((12, 70)), [np.zeros(7, F32), F32(-9), np.int32(0), np.zeros(70, F32)]
    options = {
        "input_output_aliases": {1 + i: i for i in range(4)},
        "compiler_params": plgpu.CompilerParams(num_warps=2),
    }
    call = pl.pallas_call(kernel, [Shape(each.shape, each.dtype) for each in starts], grid=12, **options)
    seen = np.where(np.arange(70) < 60, x, -1)
    close(
        run_on(device, call, x, *starts), [seen.reshape(-1, 7).sum(0), seen.max(), 0, seen.sum(0) * (np.arange(70) > 2)]
    )


def double(x):
    def kernel(x, out):
        out[...] = x[...] * 2 + pl.program_id(0)

    block = pl.BlockSpec((2, 5), lambda i: (i, 0))
    return pl.pallas_call(kernel, Shape(x.shape, x.dtype), grid=(x.shape[0] // 2,), in_specs=[block], out_specs=block)(
        x
    )


@pytest.mark.once
def test_sharded_and_exported_calls():
    mesh, x = Mesh(np.array(gpus("gfx906", "gfx942")), "d"), random((8, 5))
    rows = PartitionSpec("d")
    sharded = jax.device_put(x, NamedSharding(mesh, rows))
    steps = (np.arange(8) // 2)[:, None]
    close(jax.jit(double)(sharded), 2 * x + steps)
    close(
        jax.jit(jax.shard_map(double, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False))(sharded),
        2 * x + steps % 2,
    )
    exported = jax.export.export(jax.jit(double))(Shape(jax.export.symbolic_shape("2 * n, 5"), F32))
    close(exported.call(x), 2 * x + steps)


@with_triton_primitives
@pytest.mark.parametrize(("shape", "dtype"), [((), np.float16), ((3,), BF16), ((3, 5), np.uint8), ((1,), np.uint16)])
def test_an_atomic_on_the_last_bytes_of_an_array_stays_inside_it(device, shape, dtype):
    def kernel(_, total, beyond):
        plgpu.atomic_add(total, ..., jnp.ones(shape, dtype))
        if shape:
            beyond[pl.program_id(0)] = plgpu.atomic_add(total, (*[0] * len(shape[1:]), shape[-1]), jnp.ones((), dtype))

    x = random(shape, np.uint8).astype(dtype)
    call = pl.pallas_call(kernel, [Shape(shape, dtype), Shape((4,), dtype)], grid=(4,), input_output_aliases={0: 0})
    total, beyond = run_on(device, call, x)
    np.testing.assert_array_equal(total, x + dtype(4))
    assert not shape or not beyond.any()


@with_triton_primitives
@pytest.mark.parametrize(("dtype", "tolerance"), [(F32, 1e-6), (np.float16, 1e-3), (BF16, 8e-3)])
def test_approx_tanh_runs_although_other_inline_assembly_does_not(device, dtype, tolerance):
    def tanh(x, out):
        out[...] = plgpu.approx_tanh(x[...])

    def sine(x, out):
        options = {"constraints": "=f,f", "pack": 1, "result_shape_dtypes": [Shape(x.shape, x.dtype)]}
        (out[...],) = plgpu.elementwise_inline_asm("sin.approx.f32 $0, $1;", args=[x[...]], **options)

    x = random(100, dtype)
    close(run_on(device, pl.pallas_call(tanh, Shape(x.shape, dtype)), x), np.tanh(x.astype(np.float64)), tolerance)
    with pytest.raises(NotImplementedError, match=r"inline_asm.*test_pallas.py:\d+"):
        run_on(device, pl.pallas_call(sine, Shape(x.shape, dtype)), x)


def copy_by_dma(x, out):
    pltpu.sync_copy(x, out)


def sort(x, out):
    out[...] = jnp.sort(x[...])


def print_it(x, out):
    pl.debug_print("x", x[0])


def keep_too_much(x, out):
    out[...] = jnp.cumsum(jnp.broadcast_to(x[...], (1 << 24, 8)), 0)[-1]


@pytest.mark.once
@pytest.mark.parametrize(
    ("kernel", "name"),
    [(copy_by_dma, "dma_sem"), (sort, "`sort`"), (print_it, "`debug_print`"), (keep_too_much, r"f32\[16777216,8\]")],
)
def test_what_cannot_run_is_refused_with_its_name_and_line(device, kernel, name):
    with pytest.raises((NotImplementedError, jax.errors.JaxRuntimeError), match=rf"{name}.*test_pallas.py:\d+"):
        run_on(device, pl.pallas_call(kernel, Shape((8,), F32)), random(8))
