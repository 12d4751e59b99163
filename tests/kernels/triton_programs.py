"""Kernels for test_triton_call.py, and their calls."""

import jax
import jax_triton
import numpy as np
import triton
import triton.language as tl


@triton.jit
def multiply(x, y, out, BLOCK: tl.constexpr):
    own = tl.arange(0, BLOCK)
    rows = (tl.program_id(0) * BLOCK + own)[:, None] * BLOCK + own[None, :]
    tl.store(out + rows, tl.dot(tl.load(x + rows), tl.load(y + own[:, None] * BLOCK + own[None, :])) * 0.5)


def product(x, y):
    out = jax.ShapeDtypeStruct(x.shape, np.float32)
    return jax_triton.triton_call(x, y, kernel=multiply, out_shape=out, grid=len(x) // 32, BLOCK=32)


@triton.jit
def add_up(x, count, out):
    own = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.atomic_add(out, tl.sum(tl.load(x + own, own < count, 0.0)))


def total(x):
    options = {"out_shape": jax.ShapeDtypeStruct((1,), x.dtype), "zeroed_outputs": (0,)}
    return jax_triton.triton_call(x, x.size, kernel=add_up, grid=triton.cdiv(x.size, 64), **options)


@triton.jit
def add_scalars(x, count, real, large, out):
    own = tl.program_id(0) * 128 + tl.arange(0, 128)
    change = real.to(tl.float32) + (large >> 40).to(tl.float32)
    tl.store(out + own, tl.load(out + own, own < count) + change, own < count)


def shift(x):
    options = {"out_shape": x, "input_output_aliases": {0: 0}, "grid": triton.cdiv(x.size, 128)}
    return jax_triton.triton_call(x, x.size, -2.5, 3 << 40, kernel=add_scalars, num_warps=2, **options)


@triton.jit
def increment(x, count, out, BLOCK: tl.constexpr):
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + own, tl.load(out + own, own < count) + 1, own < count)


def call_increment(x, kernel, **options):
    options |= {"out_shape": x, "input_output_aliases": {0: 0}, "grid": lambda it: triton.cdiv(x.size, it["BLOCK"])}
    return jax_triton.triton_call(x, x.size, kernel=kernel, **options)


def tuned_increment(x):
    # No workgroup may have 32 waves of 64.
    configs = [triton.Config({"BLOCK": block}, num_warps=waves) for block, waves in [(2048, 32), (64, 1), (256, 4)]]
    return call_increment(x, triton.autotune(configs, key=["count"])(increment))


def oversized_increment(x):
    return call_increment(x, increment, BLOCK=2048, num_warps=32)
