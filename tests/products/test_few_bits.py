"""4-bit arrays in half a byte an element, quantised weights, and block-scaled products."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from harness import ROOT, check, gpu, on, random, run_on
from jax import lax
from jax.experimental.layout import Format, Layout
from jax.sharding import SingleDeviceSharding

FOUR_BITS = [jnp.int4, jnp.uint4, jnp.float4_e2m1fn]
E4M3, E5M2, E2M1 = jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float4_e2m1fn


def nibbles(shape, dtype=jnp.int4, seed=0):
    return (random(shape, np.uint8, seed) * np.uint8(7) % np.uint8(16)).astype(np.uint8).view(dtype)


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual).astype(np.float32), np.asarray(expected).astype(np.float32))


@pytest.mark.parametrize("dtype", FOUR_BITS)
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (3, 5), (4, 6), (2897, 2897)])
def test_an_element_takes_half_a_byte_on_the_device_and_one_on_the_host(shape, dtype):
    host = np.asarray(nibbles(shape, dtype)).T
    array = jax.device_put(host, gpu())
    assert array.on_device_size_in_bytes() == (host.size + 1) // 2
    same(array, host)
    pinned = jax.device_put(array, SingleDeviceSharding(gpu(), memory_kind="pinned_host"))
    same(pinned, host)


@pytest.mark.parametrize("dtype", FOUR_BITS)
@pytest.mark.parametrize("shape", [(), (3, 5), (4, 6)])
def test_programs_take_and_give_such_arrays(shape, dtype):
    def function(x):
        return x, x.T, (x.astype(np.float32) / 2).astype(dtype), x.astype(jnp.bfloat16) - 8, x.ravel()[1:]

    check(function, nibbles(shape, dtype))


def test_a_layout_orders_the_elements_before_they_are_paired():
    x = nibbles((3, 5))
    by_columns = Format(Layout(major_to_minor=(1, 0)), SingleDeviceSharding(gpu()))
    turned = jax.jit(lambda x: x, out_shardings=by_columns)(x)
    same(turned, x)
    same(jax.jit(lambda x: x.astype(np.int32), in_shardings=by_columns)(turned), x)


@pytest.mark.once
@on("gfx906", "gfx1100")
def test_an_executable_that_gave_each_element_a_byte_still_runs(device):
    """It holds code for gfx906, and its source for other GPUs."""
    x = jax.device_put(nibbles((3, 5)), device)
    current = jax.jit(lambda x: (x.T, x.astype(np.float32))).lower(x).compile().runtime_executable()
    header = device.client.serialize_executable(current).partition(b"__CLANG_OFFLOAD_BUNDLE__")[0]
    stored = (ROOT / "tests/runtime/fixtures/format-2-int4.bin").read_bytes()
    options = jax.extend.backend.get_compile_options(1, 1, np.array([[device.id]]))
    turned, wide = device.client.deserialize_executable(header + stored, [device], options).execute([x])
    same(wide, x)
    same(turned, x.T)
    same(turned.astype(np.int32), x.T)


def temporaries(function, *arguments, **options):
    return jax.jit(function, **options).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.once
def test_weights_are_never_stored_unpacked_in_loops_and_branches():
    def layers(x, weights, scales, flag):
        def layer(x, own):
            return x @ (own[0].astype(jnp.bfloat16) * own[1]), None

        return lax.cond(flag, lambda: lax.scan(layer, x, (weights, scales))[0], lambda: x)

    x, scales = random((8, 1024), jnp.bfloat16), np.full((2, 1024), 2**-7, jnp.bfloat16)
    arguments = x, nibbles((2, 1024, 1024)), scales, True
    check(layers, *arguments, tolerance=0.1)
    assert temporaries(layers, *arguments) < 400_000


def test_weights_come_from_pinned_memory_as_they_are():
    pinned = jax.device_put(nibbles((64, 32)), SingleDeviceSharding(gpu(), memory_kind="pinned_host"))
    widened = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device).astype(np.int32))
    same(widened(pinned), pinned)
    assert widened.lower(pinned).compile().memory_analysis().host_argument_size_in_bytes == 1024


def test_a_cache_is_updated_in_place():
    def append(cache, rows):
        step = lambda i, cache: lax.dynamic_update_slice(cache, (rows[i] * 2).astype(jnp.int4)[None], (i * 3, 0))  # noqa: E731
        return lax.fori_loop(0, len(rows), step, cache)

    arguments = nibbles((4096, 64)), random((5, 64))
    check(append, *arguments)
    assert temporaries(append, *arguments, donate_argnums=0) < 4096


@on("gfx942", "gfx1151")
def test_narrow_fields_of_bytes_become_floats(device):
    def fields(x):
        signed = x.astype(np.int8)
        parts = [x & 15, x >> 4, (x >> 2) & 3, x >> 1, signed >> 4, signed << 4 >> 4, signed << 2 >> 5, signed & 7]
        return [part.astype(np.float32) + shift for part in parts for shift in (0, -8)] + [
            parts[0].astype(np.float32) + 0.5
        ]

    check(fields, np.arange(1 << 18).astype(np.uint8)[::-1].reshape(-1, 16) + np.uint8(3), tolerance=0)


def block_scaled(shape, dtype, seed):
    values = (random(shape, np.int32, seed) / 2).astype(dtype)
    scales = 2.0 ** (random((*shape[:-1], shape[-1] // 32), np.int32, seed + 2) // 4)
    return values, scales.astype(jnp.float8_e8m0fnu)


def dequantised(values, scales):
    return values.astype(np.float64) * np.repeat(scales.astype(np.float64), 32, axis=-1)


@pytest.fixture
def assembly(tmp_path, monkeypatch):
    """Gives the LLVM IR of all that has been compiled."""
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
    return lambda: "".join(path.read_text() for path in tmp_path.glob("**/*.ll"))


@pytest.mark.once
@pytest.mark.parametrize(
    ("device", "types", "sizes"),
    [
        ("gfx950", (E4M3, E4M3), (1, 64, 64, 128)),
        ("gfx950", (E2M1, E2M1), (2, 70, 33, 672)),
        ("gfx950", (E5M2, E2M1), (1, 130, 260, 32)),
        ("gfx950", (E2M1, E4M3), (1, 17, 48, 1024)),
        ("gfx942", (E4M3, E2M1), (2, 70, 33, 96)),
    ],
    indirect=["device"],
    ids=str,
)
def test_scaled_matmul(device, types, sizes, assembly):
    batch, m, n, k = sizes
    (a, a_scales), (b, b_scales) = block_scaled((batch, m, k), types[0], 0), block_scaled((batch, n, k), types[1], 1)
    product = run_on(device, jax.nn.scaled_matmul, a, b, a_scales, b_scales)
    same(product, dequantised(a, a_scales) @ dequantised(b, b_scales).swapaxes(1, 2))
    assert ("mfma.scale" in assembly()) == (device.compute_capability == "gfx950")


@pytest.mark.once
@on("gfx950")
@pytest.mark.parametrize("block", [32, 64, 16])
def test_scales_that_are_applied_by_hand(device, block, assembly):
    def layer(x, weights, scales):
        scaled = weights.astype(np.float32).reshape(-1, block, 40) * scales.astype(np.float32)[:, None]
        return jnp.maximum(jnp.dot(x.astype(np.float32), scaled.reshape(weights.shape)), 0)

    x, (weights, scales) = block_scaled((50, 192), E4M3, 0)[0], block_scaled((40, 384), E2M1, 1)
    check(layer, x, weights.T[:192], scales.T[: 192 // block], tolerance=0)
    assert ("mfma.scale" in assembly()) == (block >= 32 and device.compute_capability == "gfx950")
