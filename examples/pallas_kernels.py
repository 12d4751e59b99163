"""A matrix product and causal attention as Pallas kernels, which use nothing but Pallas's core API."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl


def matmul(a: jax.Array, b: jax.Array, tile: tuple[int, int, int] = (128, 128, 64), dtype: Any = None) -> jax.Array:
    """The tile's K must divide the matrices'. Its M and N need not."""
    (m, k), n = a.shape, b.shape[1]
    rows, columns, depth = tile

    def kernel(a: Any, b: Any, out: Any) -> None:
        def step(number: jax.Array, sums: jax.Array) -> jax.Array:
            part = pl.ds(number * depth, depth)
            return sums + jnp.dot(a[:, part], b[part, :], preferred_element_type=np.float32)

        out[...] = lax.fori_loop(0, k // depth, step, jnp.zeros(out.shape, np.float32)).astype(out.dtype)

    call = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((m, n), dtype or a.dtype),
        grid=(pl.cdiv(m, rows), pl.cdiv(n, columns)),
        in_specs=[pl.BlockSpec((rows, k), lambda i, j: (i, 0)), pl.BlockSpec((k, columns), lambda i, j: (0, j))],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j: (i, j)),
    )
    return jnp.asarray(call(a, b))


def causal_attention(q: jax.Array, k: jax.Array, v: jax.Array, tile: tuple[int, int] = (128, 64)) -> jax.Array:
    """On `[batch, tokens, heads, features]`. A tile's queries divide the tokens, and its keys divide those."""
    batch, tokens, heads, features = q.shape
    queries, keys = tile
    blocks, scale = tokens // queries, math.log2(math.e) / math.sqrt(features)

    def kernel(q: Any, k: Any, v: Any, out: Any) -> None:
        block = blocks - 1 - pl.program_id(1)

        def step(number: jax.Array, state: Any, *, is_masked: bool) -> Any:
            sums, greatest, total = state
            part = pl.ds(number * keys, keys)
            scores = jnp.einsum("qd,kd->qk", q[...], k[part, :], preferred_element_type=np.float32) * scale
            if is_masked:
                is_earlier = (block * queries + jnp.arange(queries))[:, None] >= number * keys + jnp.arange(keys)
                scores = jnp.where(is_earlier, scores, -np.inf)
            new = jnp.maximum(greatest, scores.max(1))
            weights, decay = jnp.exp2(scores - new[:, None]), jnp.exp2(greatest - new)
            added = jnp.dot(weights.astype(v.dtype), v[part, :], preferred_element_type=np.float32)
            return sums * decay[:, None] + added, new, total * decay + weights.sum(1)

        state = jnp.zeros(out.shape, np.float32), jnp.full(queries, -np.inf, np.float32), jnp.zeros(queries, np.float32)
        diagonal = block * (queries // keys)
        state = lax.fori_loop(0, diagonal, functools.partial(step, is_masked=False), state)
        state = lax.fori_loop(diagonal, diagonal + queries // keys, functools.partial(step, is_masked=True), state)
        out[...] = (state[0] * (1 / state[2])[:, None]).astype(out.dtype)

    # The blocks with the most keys start first.
    some = pl.BlockSpec((None, queries, None, features), lambda head, i, b: (b, blocks - 1 - i, head, 0))
    whole = pl.BlockSpec((None, tokens, None, features), lambda head, i, b: (b, 0, head, 0))
    result = jax.ShapeDtypeStruct(q.shape, q.dtype)
    call = pl.pallas_call(kernel, result, grid=(heads, blocks, batch), in_specs=[some, whole, whole], out_specs=some)
    return jnp.asarray(call(q, k, v))


if __name__ == "__main__":
    x = jax.random.normal(jax.random.key(0), (1, 256, 2, 64), jnp.bfloat16)
    expected = jax.nn.dot_product_attention(x, x, x, is_causal=True)
    print("attention differs by at most", jnp.abs(causal_attention(x, x, x) - expected).max())
