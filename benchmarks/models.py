"""Whole models and simulations at the sizes that people run. Each has a small size too, for checking."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from jax import lax
from workloads import BF16, NHWC, Workload, integers

# A workload whose name ends in `_f64` must be built and run with 64-bit types enabled.
WORKLOADS: workloads.Suite = {}
workload = partial(workloads.workload, suite=WORKLOADS)
F32 = jnp.float32


@cache
def _pool(dtype: Any, scale: float) -> np.ndarray:
    return (np.random.default_rng(7).standard_normal(4_194_301, np.float32) * scale).astype(dtype)


def normal(*shape: int, dtype: Any = np.float32, scale: float = 1.0) -> np.ndarray:
    """Cut from a pool of prime length, since drawing a billion numbers takes too long."""
    pool = _pool(dtype, scale)
    return np.resize(np.roll(pool, int(workloads.rng.integers(pool.size))), shape)


def weight(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return normal(*shape, dtype=dtype, scale=shape[-2] ** -0.5)


def rms_norm(x: jax.Array) -> jax.Array:
    return (x * lax.rsqrt(jnp.mean(jnp.square(x.astype(F32)), -1, keepdims=True) + 1e-6)).astype(x.dtype)


def rotary(x: jax.Array, positions: jax.Array) -> jax.Array:
    half = x.shape[-1] // 2
    angle = positions[:, None, None] * 1e4 ** -(jnp.arange(half) / half)
    a, b, sin, cos = x[..., :half], x[..., half:], jnp.sin(angle), jnp.cos(angle)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits.astype(F32)), labels[..., None], -1).mean()


def training(loss: Any, parameters: Any, *batch: Any) -> Workload:
    """A step of Adam. The first moment is returned too, so comparing results compares the gradients."""

    def step(parameters: Any, mean: Any, square: Any, *batch: Any) -> Any:
        value, grads = jax.value_and_grad(loss)(parameters, *batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, grads)
        parameters = jax.tree.map(lambda p, m, s: p - 1e-4 * m / (jnp.sqrt(s) + 1e-8), parameters, mean, square)
        return value, parameters, mean, square

    return step, (parameters, jax.tree.map(np.zeros_like, parameters), jax.tree.map(np.ones_like, parameters), *batch)


def llama_layers(layers: int, width: int, head: int, dtype: Any) -> dict[str, np.ndarray]:
    shapes = {"q": (width, width), "kv": (width, 2 * max(head, width // 4)), "out": (width, width)}
    shapes |= {"gate": (width, 7 * width // 2), "up": (width, 7 * width // 2), "down": (7 * width // 2, width)}
    return {name: weight(layers, *shape, dtype=dtype) for name, shape in shapes.items()}


def llama_block(x: jax.Array, w: Any, head: int, positions: jax.Array, attend: Any) -> Any:
    h = rms_norm(x)
    q = (h @ w["q"]).reshape(*x.shape[:2], -1, head)
    k, v = jnp.split((h @ w["kv"]).reshape(*x.shape[:2], -1, head), 2, 2)
    mixed, kept = attend(rotary(q, positions), rotary(k, positions), v)
    x += mixed.reshape(x.shape) @ w["out"]
    h = rms_norm(x)
    return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"], kept


def causal(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def conv(x: jax.Array, w: jax.Array, stride: int = 1) -> jax.Array:
    return lax.conv_general_dilated(x, w.astype(x.dtype), (stride, stride), "SAME", dimension_numbers=NHWC)


def filters(side: int, inputs: int, outputs: int) -> np.ndarray:
    return normal(side, side, inputs, outputs, scale=(side * side * inputs) ** -0.5)


def mlp(weights: Any, x: jax.Array) -> jax.Array:
    for w in weights[:-1]:
        x = jnp.tanh(x @ w)
    return x @ weights[-1]


# training


@workload("training")
def gpt2_step(full: bool) -> Workload:
    batch, length, width, layers, vocab = (8, 1024, 768, 12, 50257) if full else (2, 16, 64, 1, 97)
    shapes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 4 * width), "down": (4 * width, width)}
    blocks = [{k: (weight(*s), normal(s[1], scale=0.02)) for k, s in shapes.items()} for _ in range(layers)]

    def loss(parameters: Any, tokens: jax.Array) -> jax.Array:
        table, blocks = jax.tree.map(lambda p: p.astype(BF16), parameters)
        norm = lambda x: jax.nn.standardize(x.astype(F32)).astype(BF16)  # noqa: E731
        dense = lambda x, layer: x @ layer[0] + layer[1]  # noqa: E731
        x = table[tokens[:, :-1]]
        for block in blocks:
            q, k, v = jnp.split(dense(norm(x), block["qkv"]).reshape(batch, length, -1, 64), 3, 2)
            x += dense(causal(q, k, v).reshape(x.shape), block["out"])
            x += dense(jax.nn.gelu(dense(norm(x), block["up"])), block["down"])
        return cross_entropy(norm(x) @ table.T, tokens[:, 1:])

    return training(loss, (normal(vocab, width, scale=0.02), blocks), integers(vocab, batch, length + 1))


@workload("training")
def llama_step(full: bool) -> Workload:
    length, width, head, layers, vocab = (4096, 2048, 128, 4, 32000) if full else (32, 64, 16, 2, 64)

    def loss(parameters: Any, tokens: jax.Array) -> jax.Array:
        table, stack = jax.tree.map(lambda p: p.astype(BF16), parameters)
        block = lambda x, w: llama_block(x, w, head, jnp.arange(length), lambda *qkv: (causal(*qkv), None))  # noqa: E731
        x, _ = lax.scan(jax.checkpoint(block), table[tokens[:, :-1]], stack)
        return cross_entropy(rms_norm(x) @ table.T, tokens[:, 1:])

    parameters = normal(vocab, width, scale=0.02), llama_layers(layers, width, head, np.float32)
    return training(loss, parameters, integers(vocab, 2, length + 1))


@workload("training")
def experts_grad(full: bool) -> Workload:
    tokens, width, hidden, experts = (8192, 1024, 2048, 32) if full else (32, 32, 48, 4)

    def loss(parameters: Any, x: jax.Array, chosen: jax.Array) -> jax.Array:
        order = jnp.argsort(chosen.reshape(-1))
        sizes = jnp.bincount(chosen.reshape(-1), length=experts).astype(jnp.int32)
        h = jax.nn.silu(lax.ragged_dot(x[order // 2], parameters[0], sizes))
        y = lax.ragged_dot(h, parameters[1], sizes)[jnp.argsort(order)].reshape(tokens, 2, width).sum(1)
        return jnp.square(y.astype(F32)).sum()

    parameters = weight(experts, width, hidden, dtype=BF16), weight(experts, hidden, width, dtype=BF16)
    return jax.grad(loss, (0, 1)), (parameters, normal(tokens, width, dtype=BF16), integers(experts, tokens, 2))


@workload("training")
def long_attention_grad(full: bool) -> Workload:
    shape = (1, 8192, 16, 128) if full else (1, 64, 2, 32)
    pull = lambda q, k, v, g: jax.vjp(causal, q, k, v)[1](g)  # noqa: E731
    return pull, tuple(normal(*shape, dtype=BF16) for _ in range(4))


@workload("training")
def resnet18_step(full: bool) -> Workload:
    """In f32 with the default precision, as most people's first model is."""
    batch, side, widths = (64, 224, (64, 64, 128, 128, 256, 256, 512, 512)) if full else (4, 16, (8, 16))
    pairs = list(zip((widths[0], *widths), widths, strict=False))
    blocks = [(filters(3, a, b), filters(3, b, b), filters(1, a, b) if a != b else None) for a, b in pairs]

    def loss(parameters: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
        stem, blocks, head = parameters
        norm = lambda x: jax.nn.standardize(x, (0, 1, 2))  # noqa: E731
        x = jax.nn.relu(norm(conv(x, stem, 2)))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for first, second, skip in blocks:
            h = norm(conv(jax.nn.relu(norm(conv(x, first, 1 if skip is None else 2))), second))
            x = jax.nn.relu(h + (x if skip is None else conv(x, skip, 2)))
        return cross_entropy(x.mean((1, 2)) @ head, labels)

    parameters = filters(7, 3, widths[0]), blocks, weight(widths[-1], 1000)
    return training(loss, parameters, normal(batch, side, side, 3), integers(1000, batch))


@workload("training")
def unet_step(full: bool) -> Workload:
    batch, side, widths = (32, 64, (128, 256, 512)) if full else (1, 8, (16, 32))
    pairs = list(zip((4, *widths), widths, strict=False))
    down = [(filters(3, a, b), filters(3, b, b)) for a, b in pairs]
    up = [(filters(3, 2 * b, b), filters(3, b, a)) for a, b in reversed(pairs)]

    def activate(x: jax.Array) -> jax.Array:
        groups = x.astype(F32).reshape(*x.shape[:3], 8, -1)
        return jax.nn.silu(jax.nn.standardize(groups, (1, 2, 4))).reshape(x.shape).astype(BF16)

    def loss(parameters: Any, x: jax.Array, noise: jax.Array) -> jax.Array:
        skips = []
        for first, second in parameters[0]:
            skips.append(activate(conv(x, first)))
            x = conv(skips[-1], second, 2)
        for first, second in parameters[1]:
            x = jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skips.pop()], -1)
            x = conv(activate(conv(x, first)), second)
        return jnp.square(x.astype(F32) - noise).mean()

    return training(loss, (down, up), normal(batch, side, side, 4, dtype=BF16), normal(batch, side, side, 4))


@workload("training")
def triangle_update_grad(full: bool) -> Workload:
    """The pair update of a protein-folding model."""
    residues, width = (384, 128) if full else (12, 32)

    def loss(w: jax.Array, pair: jax.Array) -> jax.Array:
        z = rms_norm(pair)
        left, right = jax.nn.sigmoid(z @ w[0]) * (z @ w[1]), jax.nn.sigmoid(z @ w[2]) * (z @ w[3])
        z = rms_norm(pair + rms_norm(jnp.einsum("ikc,jkc->ijc", left, right)) @ w[4])
        q, k, v = ((z @ w[i]).reshape(residues, residues, -1, 32) for i in (5, 6, 7))
        bias = (z @ w[8][:, : width // 32]).transpose(2, 0, 1)[None]
        return jnp.square(jax.nn.dot_product_attention(q, k, v, bias).astype(F32)).sum()

    return jax.grad(loss, (0, 1)), (weight(9, width, width, dtype=BF16), normal(residues, residues, width, dtype=BF16))


@workload("training")
def graph_network_step(full: bool) -> Workload:
    nodes, edges, width = (50_000, 600_000, 128) if full else (40, 200, 16)

    def loss(layers: Any, x: jax.Array, senders: jax.Array, receivers: jax.Array) -> jax.Array:
        for message, update in layers:
            sent = jax.nn.silu(jnp.concatenate([x[senders], x[receivers]], -1) @ message)
            x = rms_norm(x + jax.ops.segment_sum(sent, receivers, nodes) @ update)
        return jnp.square(x - 1).mean()

    layers = [(weight(2 * width, width), weight(width, width)) for _ in range(3)]
    return training(loss, layers, normal(nodes, width), integers(nodes, edges), np.sort(integers(nodes, edges)))


# inference


@workload("inference")
def llama_prefill(full: bool) -> Workload:
    length, width, head, layers = (4096, 2048, 128, 8) if full else (32, 64, 16, 2)

    def prefill(stack: Any, x: jax.Array) -> Any:
        attend = lambda q, k, v: (causal(q, k, v), (k, v))  # noqa: E731
        return lax.scan(lambda x, w: llama_block(x, w, head, jnp.arange(length), attend), x, stack)

    return prefill, (llama_layers(layers, width, head, BF16), normal(1, length, width, dtype=BF16))


@workload("inference")
def llama_decode(full: bool) -> Workload:
    batch, context, width, head, layers, steps = (8, 2048, 2048, 128, 8, 16) if full else (2, 32, 64, 16, 2, 3)
    stack = llama_layers(layers, width, head, BF16)
    blocks = [{name: w[i] for name, w in stack.items()} for i in range(layers)]
    shape = (batch, context, max(1, width // 4 // head), head)
    caches = [(normal(*shape, dtype=BF16), normal(*shape, dtype=BF16)) for _ in range(layers)]

    def decode(blocks: Any, caches: Any, inputs: jax.Array) -> jax.Array:
        def token(caches: Any, step: Any) -> Any:
            at, x = step
            updated = []
            for w, held in zip(blocks, caches, strict=True):

                def attend(q: jax.Array, *new: jax.Array, held: Any = held) -> Any:
                    k, v = (lax.dynamic_update_slice_in_dim(c, n, at, 1) for c, n in zip(held, new, strict=True))
                    return jax.nn.dot_product_attention(q, k, v, mask=(jnp.arange(context) <= at)[None]), (k, v)

                x, kept = llama_block(x, w, head, at[None], attend)
                updated.append(kept)
            return updated, x

        return lax.scan(token, caches, (context - steps + jnp.arange(steps), inputs))[1]

    return decode, (blocks, caches, normal(steps, batch, 1, width, dtype=BF16))


@workload("inference")
def int4_weights(full: bool) -> Workload:
    """Two weights a byte, with a scale for each 128."""
    depth, width = (8192, 28672) if full else (256, 32)

    def layer(x: jax.Array, packed: jax.Array, scales: jax.Array) -> jax.Array:
        w = jnp.stack([packed & 15, packed >> 4], 1).reshape(-1, 128, width).astype(BF16) - 8
        return x @ (w * scales).reshape(depth, width)

    packed = workloads.rng.integers(0, 256, (depth // 2, width), np.uint8)
    return layer, (normal(16, depth, dtype=BF16), packed, normal(depth // 128, 1, width, dtype=BF16, scale=0.01))


@workload("inference")
def fp8_product(full: bool) -> Workload:
    n = 8192 if full else 64
    product = lambda a, b: lax.dot_general(a, b, (((1,), (1,)), ((), ())), preferred_element_type=F32).astype(BF16)  # noqa: E731
    return product, (normal(n, n, dtype=jnp.float8_e4m3fn), normal(n, n, dtype=jnp.float8_e4m3fn))


# science


@workload("science")
def policy_rollout(full: bool) -> Workload:
    worlds, steps, width = (4096, 128, 256) if full else (8, 5, 16)

    def rollout(weights: Any, state: jax.Array) -> Any:
        def step(state: jax.Array, key: jax.Array) -> Any:
            action = mlp(weights, state) + 0.1 * jax.random.normal(key, (worlds, 4))
            position, speed = state[:, :4], 0.9 * state[:, 4:] + 0.05 * (action - jnp.sin(state[:, :4]))
            return jnp.concatenate([0.95 * position + 0.05 * speed, speed], 1), (action, jnp.square(position).sum(1))

        return lax.scan(step, state, jax.random.split(jax.random.key(0), steps))

    return rollout, ([weight(8, width), weight(width, width), weight(width, 4)], normal(worlds, 8))


@workload("science")
def leapfrog(full: bool) -> Workload:
    """The inner loop of Hamiltonian Monte Carlo on a logistic regression, of a length that is not known ahead."""
    rows, features = (50_000, 50) if full else (64, 6)

    def integrate(x: jax.Array, y: jax.Array, start: jax.Array, steps: jax.Array) -> Any:
        force = jax.grad(lambda w: jax.nn.log_sigmoid(y * (x @ w)).sum() - w @ w / 2)

        def step(_: Any, state: Any) -> Any:
            momentum = state[1] + 1e-3 * force(state[0])
            return state[0] + 1e-3 * momentum, momentum

        return lax.fori_loop(0, steps, step, (start, jnp.ones_like(start)))

    return integrate, (
        normal(rows, features),
        np.sign(normal(rows)),
        normal(features, scale=0.1),
        np.int32(200 if full else 4),
    )


@workload("science")
def sinkhorn(full: bool) -> Workload:
    points = 4096 if full else 24

    def solve(x: jax.Array, y: jax.Array) -> Any:
        cost = jnp.square(x[:, None] - y[None]).sum(-1)

        def sweep(_: Any, potentials: Any) -> Any:
            f = -0.5 * jax.nn.logsumexp((potentials[1][None] - cost) / 0.5, 1)
            return f, -0.5 * jax.nn.logsumexp((f[:, None] - cost) / 0.5, 0)

        return lax.fori_loop(0, 50, sweep, (jnp.zeros(points), jnp.zeros(points)))

    return solve, (normal(points, 3), normal(points, 3))


@workload("science")
def spectral_flow_f64(full: bool) -> Workload:
    n, steps = (1024, 20) if full else (16, 2)

    def advance(vorticity: jax.Array) -> jax.Array:
        kx, ky = jnp.fft.fftfreq(n, 1 / n)[:, None], jnp.fft.rfftfreq(n, 1 / n)[None]
        k2 = kx**2 + ky**2

        def step(w: jax.Array, _: Any) -> Any:
            stream = w / jnp.maximum(k2, 1)
            u, v, wx, wy = (jnp.fft.irfft2(1j * k * f) for k, f in ((ky, stream), (-kx, stream), (kx, w), (ky, w)))
            return (w - 1e-3 * jnp.fft.rfft2(u * wx + v * wy)) / (1 + 1e-6 * k2), None

        return jnp.fft.irfft2(lax.scan(step, jnp.fft.rfft2(vorticity), length=steps)[0])

    return advance, (normal(n, n, dtype=np.float64),)


@workload("science")
def physics_informed_step(full: bool) -> Workload:
    points, width = (65_536, 64) if full else (16, 8)

    def loss(weights: Any, x: jax.Array) -> jax.Array:
        laplacian = jax.vmap(lambda x: jnp.trace(jax.hessian(lambda x: mlp(weights, x)[0])(x)))
        return jnp.square(laplacian(x) - jnp.sin(x).prod(1)).mean()

    return training(
        loss, [weight(3, width), *(weight(width, width) for _ in range(3)), weight(width, 1)], normal(points, 3)
    )


# dense linear algebra


def symmetric(n: int, dtype: Any = np.float32) -> np.ndarray:
    """Positive definite, by its diagonal."""
    a = workloads.rng.standard_normal((n, n))
    return ((a + a.T) * n**-0.5 + 4 * np.eye(n)).astype(dtype)


@workload("linalg")
def cholesky_f64(full: bool) -> Workload:
    return jnp.linalg.cholesky, (symmetric(8192 if full else 40, np.float64),)


@workload("linalg")
def eigh_2048(full: bool) -> Workload:
    def square_root(a: jax.Array) -> jax.Array:
        values, vectors = jnp.linalg.eigh(a)
        return (vectors * jnp.sqrt(values)) @ vectors.T

    return square_root, (symmetric(2048 if full else 24),)


@workload("linalg")
def svd_1024(full: bool) -> Workload:
    def shrink(a: jax.Array) -> jax.Array:
        u, s, vt = jnp.linalg.svd(a, full_matrices=False)
        return (u * jnp.maximum(s - 1, 0)) @ vt

    return shrink, (workloads.rng.standard_normal((1024, 1024) if full else (20, 20), np.float32),)


@workload("linalg")
def tall_qr(full: bool) -> Workload:
    factors = lambda a: jax.tree.map(jnp.abs, tuple(jnp.linalg.qr(a)))  # noqa: E731
    return factors, (workloads.rng.standard_normal((16384, 512) if full else (60, 12), np.float32),)
