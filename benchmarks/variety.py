"""Further programs in the groups of `workloads.py`, on other shapes. They show how far its figures carry."""

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from jax import lax
from workloads import BF16, NHWC, Workload, integers, normal, positive_definite

WORKLOADS: workloads.Suite = {}
workload = partial(workloads.workload, suite=WORKLOADS)


def with_pullback(function: Any) -> Any:
    """Gives `function`'s value and its gradients for the cotangent that is passed first."""

    def both(cotangent: jax.Array, *arguments: Any) -> Any:
        value, pullback = jax.vjp(function, *arguments)
        return value, pullback(cotangent)

    return both


# memory


@workload("memory")
def residual_rms_norm(full: bool) -> Workload:
    shape = (6000, 5120) if full else (12, 80)

    def layer(x: jax.Array, skip: jax.Array, gain: jax.Array) -> Any:
        h = (x + skip).astype(jnp.float32)
        return x + skip, (h * lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-6)).astype(BF16) * gain

    return layer, (normal(*shape, dtype=BF16), normal(*shape, dtype=BF16), normal(shape[1], dtype=BF16))


@workload("memory")
def softmax_odd_rows(full: bool) -> Workload:
    return jax.nn.log_softmax, (normal(*((600, 50257) if full else (6, 257))),)


@workload("memory")
def softmax_short_rows(full: bool) -> Workload:
    return jax.nn.softmax, (normal(3_000_000 if full else 300, 10),)


@workload("memory")
def softmax_down_columns(full: bool) -> Workload:
    return partial(jax.nn.softmax, axis=0), (normal(*((4000, 8000) if full else (40, 80))),)


@workload("memory")
def batch_norm_grad(full: bool) -> Workload:
    shape = (64, 56, 56, 96) if full else (2, 6, 6, 12)
    layer = with_pullback(lambda x, gain, bias: jax.nn.relu(jax.nn.standardize(x, (0, 1, 2)) * gain + bias))
    return layer, (normal(*shape), normal(*shape), normal(shape[-1]), normal(shape[-1]))


@workload("memory")
def group_norm(full: bool) -> Workload:
    shape = (16, 64, 64, 32, 10) if full else (2, 4, 4, 4, 10)
    return (lambda x: jax.nn.silu(jax.nn.standardize(x, (1, 2, 4)))), (normal(*shape),)


@workload("memory")
def swiglu_grad(full: bool) -> Workload:
    rows, width = (4096, 5632) if full else (8, 48)
    gate = with_pullback(lambda x: jax.nn.silu(x[:, :width]) * x[:, width:])
    return gate, (normal(rows, width, dtype=BF16), normal(rows, 2 * width, dtype=BF16))


@workload("memory")
def rotary_embedding(full: bool) -> Workload:
    shape = (4, 2048, 32, 128) if full else (1, 8, 2, 16)

    def rotate(x: jax.Array) -> jax.Array:
        angle = jnp.arange(shape[1])[:, None, None] * 1e-4 ** jnp.linspace(0, 1, shape[3] // 2)
        a, b = jnp.split(x, 2, -1)
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(BF16)

    return rotate, (normal(*shape, dtype=BF16),)


@workload("memory")
def embedding_lookup(full: bool) -> Workload:
    words, width, tokens = (30000, 768, 40000) if full else (30, 24, 40)
    return (lambda table, i: table[i] * 2), (normal(words, width), integers(words, tokens))


@workload("memory")
def sample_tokens(full: bool) -> Workload:
    draw = lambda logits: jax.random.categorical(jax.random.key(1), logits)  # noqa: E731
    return draw, (normal(*((64, 128256) if full else (4, 300))),)


@workload("memory")
def clip_by_global_norm(full: bool) -> Workload:
    def clip(tree: list[jax.Array]) -> list[jax.Array]:
        norm = jnp.sqrt(sum((x * x).sum() for x in tree))
        return [x / jnp.maximum(norm, 1) for x in tree]

    return clip, ([normal(*((768, 768 * (i % 3)) if full and i % 3 else (768,))) for i in range(60 if full else 6)],)


@workload("memory")
def image_to_planes(full: bool) -> Workload:
    shape = (256, 224, 224, 3) if full else (2, 14, 14, 3)
    planes = lambda x, mean: (x / 255 - mean).transpose(0, 3, 1, 2)  # noqa: E731
    return planes, (integers(256, *shape, dtype=np.uint8), normal(3))


@workload("memory")
def transpose_odd(full: bool) -> Workload:
    return (lambda x: x.transpose(0, 2, 1)), (normal(*((7, 3001, 2003) if full else (2, 61, 43)), dtype=BF16),)


@workload("memory")
def max_pool_grad(full: bool) -> Workload:
    batch, side, channels = (32, 112, 64) if full else (1, 8, 8)
    pool = with_pullback(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"))
    return pool, (normal(batch, side // 2, side // 2, channels), normal(batch, side, side, channels))


@workload("memory")
def dropout(full: bool) -> Workload:
    drop = lambda x: jnp.where(jax.random.bernoulli(jax.random.key(2), 0.9, x.shape), x / 0.9, 0)  # noqa: E731
    return drop, (normal(*((8192, 3072) if full else (16, 48)), dtype=BF16),)


@workload("memory")
def nearest_centre(full: bool) -> Workload:
    points, centres = (200_000, 256) if full else (200, 16)
    return (lambda x, c: ((x[:, None] - c) ** 2).sum(-1).argmin(1)), (normal(points, 16), normal(centres, 16))


@workload("memory")
def variance_of_all(full: bool) -> Workload:
    return jnp.var, (normal(30_000_001 if full else 3001),)


@workload("memory")
def vector_matrix(full: bool) -> Workload:
    rows, columns = (4096, 14336) if full else (64, 224)
    return jnp.dot, (normal(rows, dtype=BF16), normal(rows, columns, dtype=BF16))


@workload("memory")
def laplacian_3d(full: bool) -> Workload:
    def laplacian(u: jax.Array) -> jax.Array:
        p = jnp.pad(u, 1)
        sides = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1] + p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
        return sides + p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2] - 6 * u

    return laplacian, (normal(*[300 if full else 10] * 3),)


# loops


@workload("loops")
def lstm_grad(full: bool) -> Workload:
    steps, batch, width = (100, 64, 256) if full else (4, 4, 16)

    def loss(w: jax.Array, xs: jax.Array) -> jax.Array:
        def cell(state: Any, x: jax.Array) -> Any:
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], 1) @ w, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return (lax.scan(cell, (xs[0], xs[0]), xs)[1] ** 2).sum()

    return jax.grad(loss), (normal(2 * width, 4 * width, scale=0.5 * width**-0.5), normal(steps, batch, width))


@workload("loops")
def mandelbrot(full: bool) -> Workload:
    def escape(c: jax.Array) -> Any:
        is_bounded = lambda state: (jnp.abs(state[0]) < 2) & (state[1] < (200 if full else 6))  # noqa: E731
        return lax.while_loop(is_bounded, lambda state: (state[0] ** 2 + c, state[1] + 1), (c, 0))[1]

    shape = (1000, 1000) if full else (10, 10)
    return jax.vmap(jax.vmap(escape)), ((normal(*shape) + 1j * normal(*shape)).astype(np.complex64),)


@workload("loops")
def monte_carlo_paths(full: bool) -> Workload:
    paths, steps = (100_000, 250) if full else (100, 5)

    def price(start: jax.Array) -> jax.Array:
        step = lambda s, key: (s * jnp.exp(0.01 * jax.random.normal(key, s.shape)), None)  # noqa: E731
        return jnp.maximum(lax.scan(step, start, jax.random.split(jax.random.key(3), steps))[0] - 1, 0).mean()

    return price, (np.ones(paths, np.float32),)


@workload("loops")
def kalman_filters(full: bool) -> Workload:
    def track(a: jax.Array, ys: jax.Array) -> jax.Array:
        def step(state: Any, y: jax.Array) -> Any:
            x, p = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(4)
            gain = p[:, 0] / (p[0, 0] + 1)
            x = x + gain * (y - x[0])
            return (x, p - jnp.outer(gain, p[0])), x

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), ys)[1]

    return jax.vmap(track, (None, 0)), (normal(4, 4, scale=0.3), normal(*((2048, 300) if full else (8, 5))))


@workload("loops")
def hmm_forward(full: bool) -> Workload:
    batch, steps, states = (64, 500, 48) if full else (2, 5, 12)

    def forward(moves: jax.Array, emissions: jax.Array) -> jax.Array:
        step = lambda alpha, e: (jax.nn.logsumexp(alpha[:, None] + moves, 0) + e, None)  # noqa: E731
        return lax.scan(step, emissions[0], emissions[1:])[0]

    return jax.vmap(forward, (None, 0)), (normal(states, states), normal(batch, steps, states))


@workload("loops")
def conjugate_gradients(full: bool) -> Workload:
    def solve(b: jax.Array) -> jax.Array:
        operator = lambda u: 4.01 * u - sum(jnp.roll(u, s, a) for s in (1, -1) for a in (0, 1))  # noqa: E731
        return jax.scipy.sparse.linalg.cg(operator, b, maxiter=100 if full else 5)[0]

    return solve, (normal(*[512 if full else 12] * 2),)


@workload("loops")
def pendulum_grad(full: bool) -> Workload:
    def energy(x: jax.Array) -> jax.Array:
        step = lambda s, _: ((s[0] + 0.01 * s[1], s[1] - 0.01 * jnp.sin(s[0])), None)  # noqa: E731
        return (lax.scan(step, (x, x), length=500 if full else 5)[0][1] ** 2).sum()

    return jax.grad(energy), (normal(5000 if full else 50),)


@workload("loops")
def gradient_descent(full: bool) -> Workload:
    def fit(x: jax.Array, y: jax.Array) -> jax.Array:
        slope = jax.grad(lambda w: jax.nn.softplus(-y * (x @ w)).mean())
        return lax.fori_loop(0, 200 if full else 3, lambda _, w: w - 0.1 * slope(w), jnp.zeros(x.shape[1]))

    rows, width = (10000, 100) if full else (100, 10)
    return fit, (normal(rows, width), np.sign(normal(rows)))


# algorithms


@workload("algorithms")
def argsort_long(full: bool) -> Workload:
    return jnp.argsort, (normal(4_000_000 if full else 5000),)


@workload("algorithms")
def median_of_rows(full: bool) -> Workload:
    return partial(jnp.median, axis=1), (normal(100_000 if full else 20, 101),)


@workload("algorithms")
def route_to_experts(full: bool) -> Workload:
    return partial(lax.top_k, k=2), (normal(200_000 if full else 50, 64),)


@workload("algorithms")
def cumulative_columns(full: bool) -> Workload:
    return partial(jnp.cumsum, axis=0), (normal(*((5000, 5000) if full else (50, 50))),)


@workload("algorithms")
def linear_recurrence(full: bool) -> Workload:
    compose = lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1])  # noqa: E731
    shape = (8, 4096, 256) if full else (2, 20, 8)
    states = lambda a, b: lax.associative_scan(compose, (jax.nn.sigmoid(a), b), axis=1)[1]  # noqa: E731
    return states, (normal(*shape), normal(*shape))


@workload("algorithms")
def spectrogram(full: bool) -> Workload:
    return (lambda x: jnp.abs(jnp.fft.rfft(x))), (normal(60000 if full else 6, 400),)


@workload("algorithms")
def fft_convolution(full: bool) -> Workload:
    shape = (256, 65536) if full else (2, 128)
    return (lambda x, y: jnp.fft.irfft(jnp.fft.rfft(x) * jnp.fft.rfft(y))), (normal(*shape), normal(*shape))


@workload("algorithms")
def batched_inverse(full: bool) -> Workload:
    return jnp.linalg.inv, (positive_definite(*((2000, 48, 48) if full else (2, 12, 12))),)


@workload("algorithms")
def batched_eigenvalues(full: bool) -> Workload:
    return jnp.linalg.eigvalsh, (positive_definite(20000 if full else 4, 8, 8),)


@workload("algorithms")
def gaussian_process(full: bool) -> Workload:
    n = 3000 if full else 150
    solve = lambda k, y: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(k), True), y)  # noqa: E731
    return solve, (positive_definite(n, n), normal(n))


@workload("algorithms")
def large_solve(full: bool) -> Workload:
    n = 2048 if full else 140
    return jnp.linalg.solve, (positive_definite(n, n), normal(n, 64))


@workload("algorithms")
def histogram(full: bool) -> Workload:
    return (lambda x: jnp.histogram(x, 256, (-4, 4))[0]), (normal(10_000_000 if full else 1000),)


# matrix


@workload("matrix")
def mlp_step(full: bool) -> Workload:
    batch, sizes = (1024, (784, 1024, 1024, 10)) if full else (16, (28, 32, 32, 10))

    def loss(layers: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
        for w, b in layers:
            x = jax.nn.gelu(x) @ w + b
        return -(jax.nn.log_softmax(x) * jax.nn.one_hot(labels, 10)).mean()

    layers = [(normal(m, n, scale=m**-0.5), normal(n)) for m, n in pairwise(sizes)]
    return jax.grad(loss), (layers, normal(batch, sizes[0]), integers(10, batch))


@workload("matrix")
def many_small_products(full: bool) -> Workload:
    shape = (4096, 48, 48) if full else (4, 24, 24)
    return jnp.matmul, (normal(*shape, dtype=BF16), normal(*shape, dtype=BF16))


@workload("matrix")
def few_rows_product(full: bool) -> Workload:
    depth, width = (4096, 11008) if full else (128, 48)
    return jnp.dot, (normal(8, depth, dtype=BF16), normal(depth, width, dtype=BF16))


@workload("matrix")
def odd_product(full: bool) -> Workload:
    m, n, k = (3001, 2050, 1531) if full else (31, 50, 53)
    return (lambda a, b: a @ b.T), (normal(m, k, dtype=BF16), normal(n, k, dtype=BF16))


@workload("matrix")
def gram_matrix(full: bool) -> Workload:
    return (lambda x: jnp.dot(x.T, x, precision="highest")), (normal(500_000 if full else 500, 64),)


@workload("matrix")
def int8_product(full: bool) -> Workload:
    a, b = (integers(100, *[4096 if full else 64] * 2, dtype=np.int8) for _ in range(2))
    return (lambda a, b: jnp.dot(a, b.T, preferred_element_type=jnp.int32)), (a, b)


@workload("matrix")
def strided_convolution_grad(full: bool) -> Workload:
    batch, side, channels = (64, 56, 64) if full else (1, 8, 8)
    layer = with_pullback(lambda x, w: lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=NHWC))
    shapes = (batch, side // 2, side // 2, 2 * channels), (batch, side, side, channels), (3, 3, channels, 2 * channels)
    return layer, tuple(normal(*shape, dtype=BF16) for shape in shapes)


@workload("matrix")
def first_convolution(full: bool) -> Workload:
    batch, side = (32, 224) if full else (1, 12)
    return (lambda x, w: lax.conv(x, w, (2, 2), "SAME")), (normal(batch, 3, side, side), normal(64, 3, 7, 7))


@workload("matrix")
def depthwise_convolution(full: bool) -> Workload:
    batch, side, channels = (64, 56, 96) if full else (1, 8, 8)
    layer = lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, NHWC, channels)  # noqa: E731
    return layer, (normal(batch, side, side, channels, dtype=BF16), normal(7, 7, 1, channels, dtype=BF16))


@workload("matrix")
def decode_attention(full: bool) -> Workload:
    batch, length, heads, depth = (16, 2048, 8, 128) if full else (1, 40, 2, 16)
    cache = [normal(batch, length, heads, depth, dtype=BF16) for _ in range(2)]
    return jax.nn.dot_product_attention, (normal(batch, 1, 4 * heads, depth, dtype=BF16), *cache)


@workload("matrix")
def attention_grad(full: bool) -> Workload:
    shape = (4, 1024, 8, 128) if full else (1, 32, 2, 16)
    return with_pullback(jax.nn.dot_product_attention), tuple(normal(*shape, dtype=BF16) for _ in range(4))
