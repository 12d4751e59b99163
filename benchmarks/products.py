"""Times on JAX's default device the products and the attention that `ceilings.py` times in Triton and PyTorch.

It times the same as Pallas kernels too.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import measure
import models
import numpy as np
import pallas_kernels


def show(name: str, function: Callable[..., Any], shape: tuple[int, ...], count: int) -> None:
    arrays = np.random.default_rng(0).standard_normal((count, *shape), np.float32).astype(jnp.bfloat16)
    arguments, compiled = jax.device_put(list(arrays)), jax.jit(function)
    print(f"{name} {shape}: {measure.seconds_per_call(lambda: compiled(*arguments)) * 1e3:.3f} ms", flush=True)


def with_gradients(q: jax.Array, k: jax.Array, v: jax.Array, cotangent: jax.Array) -> Any:
    result, pull_back = jax.vjp(models.causal, q, k, v)
    return result, pull_back(cotangent)


def main() -> None:
    for n in (4096, 8192):
        show("GEMM", jnp.dot, (n, n), 2)
        show("in Pallas", pallas_kernels.matmul, (n, n), 2)
    for shape in ((1, 8192, 16, 128), (4, 2048, 16, 64)):
        show("causal", models.causal, shape, 3)
        show("in Pallas", pallas_kernels.causal_attention, shape, 3)
        show("with gradients", with_gradients, shape, 4)


if __name__ == "__main__":
    main()
