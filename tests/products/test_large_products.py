"""What only products of some size get: stages, siblings in one launch, padding and less precision.

A GPU of two compute units is filled by a product that the simulator can finish.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, assert_close, check, count, isolated, on, random, run_on

import pjrt_rocm

BF16 = jnp.bfloat16


def whole(shape, dtype=BF16, seed=0):
    return random(shape, np.int8, seed).astype(dtype)


def exact(a, b):
    return jnp.dot(a, b, preferred_element_type=np.float32)


def instructions(device, function, *arguments):
    if not IS_SIMULATED:
        pytest.skip("needs the simulator's counters")
    before = pjrt_rocm.simulator.profile(device.id)["instructions"]
    run_on(device, function, *arguments)
    return pjrt_rocm.simulator.profile(device.id)["instructions"] - before


@on("gfx906", "gfx942", "gfx950", "gfx1201")
def test_siblings_of_a_few_rows_share_their_launches(device):
    def projections(x, *weights):
        return [exact(x, w) for w in weights]

    x, *weights = whole((4, 1024)), *(whole((1024, n), seed=seed) for seed, n in enumerate([512, 576, 512]))
    check(projections, x, *weights, tolerance=0)
    counts = count(projections, x, *weights)
    assert counts["launches"] <= 2
    assert counts["global_bytes_written"] < weights[0].nbytes / 2, "the weights are read where they are"


@on("gfx942", "gfx1201")
def test_quantised_weights_are_unpacked_in_the_kernel(device):
    def layer(x, w, scales):
        return exact(x, (w.reshape(8, 128, -1).astype(BF16) * scales).reshape(w.shape))

    arguments = whole((4, 1024)), np.clip(random((1024, 512), np.int8), -8, 7).astype(jnp.int4), whole((8, 1, 512))
    check(layer, *arguments, tolerance=0)
    assert count(layer, *arguments)["global_bytes_written"] < 1024 * 512 // 2


@on("gfx906", "gfx1030")
@pytest.mark.parametrize(("dtype", "result", "each"), [(np.float16, np.float32, 2), (np.int8, np.int32, 4)])
def test_packed_dots_serve_where_there_is_no_matrix_unit(device, dtype, result, each):
    def product(a, b):
        return jnp.dot(a, b, preferred_element_type=result)

    a, b = whole((64, 1024), dtype), whole((1024, 64), dtype)
    check(product, a, b, tolerance=0)
    wide = instructions(device, product, a.astype(result), b.astype(result))
    assert instructions(device, product, a, b) < wide * (0.3 + 1 / each)


@pytest.mark.once
@isolated("gfx1153")
def test_less_precision_is_taken_only_when_asked_for():
    (device,) = jax.devices("rocm")
    a, b = random((256, 256)), random((256, 256), seed=1)
    a[0, 0], a[1, 1] = np.inf, np.finfo(np.float32).max
    b[1] /= 8
    expected = np.float64(a) @ np.float64(b)
    for setting, tolerance in [(None, 1e-4), ("high", 1e-3), ("tensorfloat32", 1e-3), ("bfloat16", 0.3)]:
        finite = slice(2 if setting == "bfloat16" else 0, None)
        with jax.default_matmul_precision(setting):
            assert_close(run_on(device, jnp.dot, a, b)[finite], np.float32(expected)[finite], tolerance)
            if setting in (None, "bfloat16"):
                assert (count(jnp.dot, a, b)["matrix_instructions"] > 0) == (setting is not None)


@pytest.mark.once
@isolated("gfx950:cus=1")
def test_sums_in_accumulation_registers():
    (device,) = jax.devices("rocm")
    check(exact, whole((256, 2048)), whole((2048, 256)), device=device, tolerance=0)
