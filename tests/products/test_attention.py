"""Attention and its gradients as people write them: the CPU backend's results, no stored scores, no masked tiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import FAMILIES, count, gpus, on, on_cpu, random, run_on, run_python
from jax import lax

BF16, F16, F32 = jnp.bfloat16, np.float16, np.float32
# With transposing reads and direct loads, with neither, and with the weights passing through LDS.
KINDS = ("gfx950", "gfx942", "gfx1151")
LIMITS = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 1e-5}


def with_gradients(function):
    def both(*arguments):
        result, pull = jax.vjp(function, *arguments)
        return result, pull(jnp.cos(jnp.arange(result.size, dtype=F32)).reshape(result.shape).astype(result.dtype))

    return both


def agrees(device, function, *arguments):
    """Against the CPU backend in f32, by the norm of each result's error. NaNs must be in the same places."""
    wide = [x.astype(F32) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in arguments]
    expected = jax.tree.leaves(on_cpu(function, *wide))
    for ours, theirs in zip(jax.tree.leaves(run_on(device, function, *arguments)), expected, strict=True):
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
        ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
        assert np.linalg.norm(ours - theirs) <= LIMITS[arguments[0].dtype.name] * np.linalg.norm(theirs)


def temporaries(device, function, *shapes, dtype=BF16):
    placed = jax.sharding.SingleDeviceSharding(device)
    arguments = [jax.ShapeDtypeStruct(shape, dtype, sharding=placed) for shape in shapes]
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def operands(shapes, dtype):
    return [random(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def products(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5


def mix(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def below_diagonal(q, k):
    return jnp.arange(q.shape[1])[:, None] >= jnp.arange(k.shape[1])


def as_flax(q, k, v):
    return mix(jax.nn.softmax(jnp.where(below_diagonal(q, k), products(q, k), jnp.finfo(q.dtype).min)), v)


def sliding(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, local_window_size=(20, 5))


def padded(q, k, v):
    lengths = jnp.array([37, q.shape[1] - 3])[: len(q)]
    return jax.nn.dot_product_attention(q, k, v, query_seq_lengths=lengths, key_value_seq_lengths=lengths)


def segments(q, k, v):
    ids = jnp.cumsum(lax.stop_gradient(q[:, :, 0, 0]) > 2, 1)
    return jax.nn.dot_product_attention(q, k, v, mask=(ids[:, :, None] == ids[:, None])[:, None], is_causal=True)


def capped_and_divided_late(q, k, v):
    scores = jnp.where(below_diagonal(q, k), 5 * jnp.tanh(products(q, k).astype(F32) / 5), -jnp.inf)
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    return (mix(powers, v) / powers.sum(-1).swapaxes(1, 2)[..., None]).astype(q.dtype)


def additive_mask(q, k, v):
    return mix(jax.nn.softmax(products(q, k).astype(F32) + jnp.where(below_diagonal(q, k), 0, jnp.finfo(F32).min)), v)


def dropout(q, k, v):
    weights = jax.nn.softmax(products(q, k).astype(F32))
    return mix(jnp.where(jax.random.bernoulli(jax.random.key(1), 0.8, weights.shape), weights / 0.8, 0), v)


def scaled_dropout(q, k, v):
    weights = jax.nn.softmax(products(q, k).astype(F32))
    return mix(weights * (jax.random.bernoulli(jax.random.key(1), 0.8, weights.shape).astype(F32) / 0.8), v)


def where_in_softmax(q, k, v):
    return mix(jax.nn.softmax(products(q, k).astype(F32), where=jnp.tri(q.shape[1], k.shape[1], -2, bool)), v)


def by_logsumexp(q, k, v):
    scores = products(q, k).astype(F32)
    return mix(jnp.exp(scores - jax.nn.logsumexp(scores, -1, keepdims=True)), v)


def unshifted(q, k, v):
    powers = jnp.exp(products(q, k).astype(F32))
    return mix(powers / powers.sum(-1, keepdims=True), v)


def heads_merged_with_the_batch(q, k, v):
    scores = products(q, k).astype(F32)
    return mix(jax.nn.softmax(scores.reshape(-1, *scores.shape[2:])).reshape(scores.shape), v)


def vmapped(q, k, v):
    one = lambda q, k, v: jax.nn.softmax((q @ k.T).astype(F32) / 6).astype(v.dtype) @ v  # noqa: E731
    return jax.vmap(jax.vmap(one, 1, 1))(q, k, v)


def keys_first(q, k, v):
    scores = jnp.einsum("bdhk,bqhd->bkhq", k.swapaxes(1, 3), q).astype(F32) / 6
    return jnp.einsum("bkhq,bkhd->bqhd", jax.nn.softmax(scores, 1).astype(v.dtype), v)


def scanned(q, k, v):
    return lax.scan(lambda x, scale: (causal(x * scale, k, v), None), q, jnp.array([1, 2], q.dtype))[0]


def checkpointed(q, k, v):
    return lax.scan(jax.checkpoint(lambda x, _: (causal(x, k, v), None)), q, length=2)[0]


def cudnn(q, k, v):
    is_ours = jax.config.jax_default_device is None or jax.config.jax_default_device.platform != "cpu"
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn" if is_ours else "xla")


SPELLINGS = [as_flax, sliding, padded, segments, capped_and_divided_late, additive_mask, dropout, scaled_dropout]
SPELLINGS += [where_in_softmax, by_logsumexp, unshifted, heads_merged_with_the_batch, vmapped, keys_first]
SPELLINGS += [scanned, checkpointed, cudnn]


@on(*FAMILIES)
def test_grouped_causal_attention_and_its_gradients_on_every_family(device):
    agrees(device, with_gradients(causal), *operands([(1, 150, 4, 64), (1, 150, 2, 64), (1, 150, 2, 64)], BF16))


@pytest.mark.parametrize("spelling", SPELLINGS)
@on("gfx950")
def test_every_spelling_is_right_and_stores_no_scores(device, spelling):
    agrees(device, with_gradients(spelling), *operands([(2, 100, 2, 32)] * 3, BF16))
    scores = 4 * 4096 * 4096
    assert temporaries(device, with_gradients(spelling), *[(1, 4096, 4, 32)] * 3) < scores / 3


@pytest.mark.parametrize("spelling", [as_flax, padded, capped_and_divided_late, dropout, keys_first])
@on("gfx942", "gfx1151")
def test_single_precision(device, spelling):
    agrees(device, with_gradients(spelling), *operands([(2, 70, 2, 24)] * 3, F32))


@pytest.mark.parametrize("head", [72, 80, 128, 256])
@on(*KINDS, "gfx1201")
def test_heads(device, head):
    agrees(device, with_gradients(as_flax), *operands([(1, 70, 1, head)] * 3, F16))
    assert temporaries(device, with_gradients(causal), *[(1, 8192, 2, head)] * 3) < 8192 * 8192


@pytest.mark.parametrize("shape", [(1, 2, 40, 50), (3, 1, 40, 50), (3, 2, 40, 50), (3, 1, 1, 50), (1, 2, 1, 1)])
@on("gfx950", "gfx1151")
def test_the_gradient_of_a_bias(device, shape):
    def biased(q, k, v, bias):
        return (
            mix(jax.nn.softmax(products(q, k).astype(F32) * (1 + bias if shape[3] == 1 else 1) + bias), v) + bias.sum()
        )

    agrees(device, with_gradients(biased), *operands([(3, 40, 2, 32), (3, 50, 2, 32), (3, 50, 2, 32), shape], F32))


def test_the_gradient_of_a_shared_bias_takes_no_more_than_the_bias(device):
    shapes = [(64, 512, 2, 32)] * 3 + [(1, 2, 512, 512)]
    assert temporaries(device, with_gradients(jax.nn.dot_product_attention), *shapes) < 64 * 2 * 512 * 512


@pytest.mark.parametrize("masked", [-1e4, -1e30, -np.inf])
@on(*KINDS)
def test_rows_with_no_key_or_only_low_scores_have_the_plain_programs_weights(device, masked):
    def attend(q, k, v):
        rows = jnp.arange(200)[:, None]
        scores = jnp.where(rows == 150, -2e4, products(q, k))
        return mix(jax.nn.softmax(jnp.where(below_diagonal(q, k) & (rows != 20), scores, masked)), v)

    agrees(device, with_gradients(attend), *operands([(1, 200, 1, 16)] * 3, F32))


@pytest.mark.parametrize("function", [causal, jax.nn.dot_product_attention])
@on(*KINDS)
def test_huge_scores_choose_one_key_and_a_nan_spoils_its_row_alone(device, function):
    q, k, v = operands([(1, 256, 1, 48)] * 3, F32)
    q, k = q * 1e6, k * 1e6
    q[0, 200, 0, 5] = np.nan
    agrees(device, function, q, k, v)


@pytest.mark.parametrize("position", [0, 700, 2047])
@on(*KINDS)
def test_decoding_splits_the_keys(device, position):
    def decode(q, k, v, position):
        return jax.nn.dot_product_attention(q, k, v, mask=(jnp.arange(2048) <= position)[None])

    arguments = *operands([(1, 1, 4, 32), (1, 2048, 1, 32), (1, 2048, 1, 32)], BF16), np.int32(position)
    agrees(device, decode, *arguments)
    assert (
        count(decode, *arguments)["matrix_instructions"]
        <= count(decode, *arguments[:3], np.int32(2047))["matrix_instructions"]
    )


@pytest.mark.parametrize(("spelling", "share"), [(causal, 0.6), (as_flax, 0.6), (additive_mask, 0.6), (sliding, 0.3)])
def test_masked_tiles_are_skipped(device, spelling, share):
    arguments = operands([(1, 2048, 1, 32)] * 3, BF16)
    work = lambda function: count(with_gradients(function), *arguments)["matrix_instructions"]  # noqa: E731
    assert work(spelling) <= share * work(jax.nn.dot_product_attention)


def test_sharding_by_batch_and_head():
    mesh = jax.sharding.Mesh(np.reshape(gpus(*["gfx942"] * 4), (2, 2)), ("batch", "head"))
    placed = jax.NamedSharding(mesh, jax.P("batch", None, "head"))
    arguments = operands([(2, 64, 4, 32), (2, 64, 2, 32), (2, 64, 2, 32)], F32)
    expected = on_cpu(with_gradients(causal), *arguments)
    actual = jax.jit(with_gradients(causal))(*jax.device_put(arguments, placed))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), actual, expected)
    large = jax.ShapeDtypeStruct((2, 4096, 4, 32), BF16, sharding=placed)
    compiled = jax.jit(with_gradients(causal)).lower(large, large, large).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 4096 * 4096, "a byte for each of a device's scores"


def test_a_near_miss_is_logged_with_its_reason():
    code = """
        import jax, jax.numpy as jnp
        def attend(q, k, v):
            weights = jax.nn.softmax(q @ k.T)
            return weights @ v, jnp.sort(weights)
        jax.jit(attend).lower(*[jax.ShapeDtypeStruct((1024, 32), "f4")] * 3).compile()
    """
    log = run_python(code, PJRT_ROCM_LOG="info").stderr
    assert "stores its scores, f32[1024,1024], because sort at" in log
