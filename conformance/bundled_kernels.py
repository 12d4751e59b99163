"""Runs the Pallas kernels that come with JAX, for GPUs and for TPUs, against plain JAX on the CPU."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import runner

Function = Callable[..., Any]
Case = tuple[Function, Function, list[np.ndarray]]
"""The kernel, the same in plain JAX, and the arguments."""

LIMITS = {"float32": 1e-4, "bfloat16": 2e-2}
"""Of the norm of a result's error, as a share of the result's."""


def normal(dtype: Any, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [np.random.default_rng(seed).standard_normal(shape).astype(dtype) for seed, shape in enumerate(shapes)]


def with_gradients(function: Function) -> Function:
    def both(*arguments: jax.Array) -> Any:
        result, pull = jax.vjp(function, *arguments)
        return result, pull(
            jnp.cos(jnp.arange(result.size, dtype=np.float32)).reshape(result.shape).astype(result.dtype)
        )

    return both


def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(q, k, v, scale=1 / 8, is_causal=True)


def attend_by_head(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return attend(*(x.swapaxes(-2, -3) for x in (q, k, v))).swapaxes(-2, -3)


def attention(dtype: Any) -> Case:
    from jax.experimental.pallas.ops.gpu.attention import mha

    kernel = functools.partial(mha, segment_ids=None, sm_scale=1 / 8, causal=True)
    return with_gradients(kernel), with_gradients(attend), normal(dtype, *[(1, 256, 2, 64)] * 3)


def layer_norm(dtype: Any) -> Case:
    from jax.experimental.pallas.ops.gpu import layer_norm as kernels

    arguments = normal(dtype, (2, 48, 200), (200,), (200,))
    return with_gradients(kernels.layer_norm), with_gradients(kernels.layer_norm_reference), arguments


def paged_attention(dtype: Any) -> Case:
    from jax.experimental.pallas.ops.gpu import paged_attention as kernels

    pages, lengths = (
        np.random.default_rng(0).permutation(32).reshape(2, 16).astype(np.int32),
        np.array([200, 77], np.int32),
    )

    def kernel(q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
        return kernels.paged_attention(q / 8, k, v, pages, lengths, pages_per_compute_block=4, k_splits=2)

    def plain(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        k, v = (jnp.moveaxis(x[:, pages].reshape(2, 2, 256, 64), 0, 2) for x in (k, v))
        return jax.nn.dot_product_attention(q[:, None], k, v, key_value_seq_lengths=lengths)[:, 0]

    return kernel, plain, normal(dtype, (2, 8, 64), (2, 32, 16, 64), (2, 32, 16, 64))


def flash_attention(dtype: Any) -> Case:
    from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention as kernel

    causal = functools.partial(kernel, causal=True, sm_scale=1 / 8)
    return with_gradients(causal), with_gradients(attend_by_head), normal(dtype, *[(1, 2, 256, 128)] * 3)


def splash_attention(dtype: Any) -> Case:
    from jax.experimental.pallas.ops.tpu import splash_attention as kernels

    def kernel(q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
        mask = kernels.MultiHeadMask([kernels.CausalMask((256, 256))] * 2)
        return kernels.make_splash_mha_single_device(mask)(q / 8, k, v)

    return with_gradients(kernel), with_gradients(attend_by_head), normal(dtype, *[(2, 256, 128)] * 3)


def gmm(dtype: Any) -> Case:
    from jax.experimental.pallas.ops.tpu.megablox import gmm as kernel

    sizes: Any = np.array([100, 0, 220, 64], np.int32)
    ours = with_gradients(lambda x, w: kernel(x, w, sizes, preferred_element_type=x.dtype))
    return ours, with_gradients(lambda x, w: jax.lax.ragged_dot(x, w, sizes)), normal(dtype, (384, 200), (4, 200, 256))


def run(make: Callable[[Any], Case], dtype: str, device: Any) -> str | None:
    kernel, plain, arguments = make(jnp.dtype(dtype))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(plain)(*(each.astype(np.float32) for each in arguments))
    with jax.default_device(device):
        actual = jax.jit(kernel)(*arguments)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        error = np.linalg.norm(np.asarray(ours, np.float32) - np.asarray(theirs)) / np.linalg.norm(theirs)
        if not error <= LIMITS[dtype]:
            return f"a result of shape {ours.shape} is off by {error:.2g} of its norm"
    return None


def cases() -> Iterator[tuple[str, Callable[[], str | None]]]:
    has_gpu_kernels = importlib.util.find_spec("jax.experimental.pallas.ops.gpu.layer_norm") is not None
    for_gpus = [attention, layer_norm, paged_attention] if has_gpu_kernels else []
    for device in jax.devices("rocm"):
        for make in (*for_gpus, flash_attention, splash_attention, gmm):
            for dtype in LIMITS:
                yield (
                    f"{make.__name__} {dtype} {device.compute_capability}",
                    functools.partial(run, make, dtype, device),
                )


if __name__ == "__main__":
    runner.main(runner.arguments(__doc__), lambda journal: journal.run(cases()))
