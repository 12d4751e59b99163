"""Convolutions and their gradients against the CPU backend."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, check, count, isolated, on, random
from jax import lax

CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")

# The shapes of the input and the kernel, and what differs from a plain convolution with the channels last.
CASES = {
    "channels first": ((2, 5, 7, 6), (9, 5, 3, 2), {"dimension_numbers": None}),
    "strided and dilated": ((1, 11, 9, 8), (3, 3, 8, 8), {"window_strides": (2, 3), "rhs_dilation": (2, 1)}),
    "transposed and cropped": ((1, 5, 4, 4), (3, 2, 4, 6), {"lhs_dilation": (2, 3), "padding": ((2, -1), (-1, 3))}),
    "grouped": ((2, 5, 5, 12), (3, 3, 4, 15), {"feature_group_count": 3}),
    "grouped by batch": ((4, 4, 4, 3), (2, 2, 3, 8), {"batch_group_count": 2}),
    "depthwise": ((2, 17, 17, 8), (3, 3, 1, 8), {"feature_group_count": 8}),
    "a tiny image": ((3, 1, 2, 5), (3, 3, 5, 7), {}),
    "one dimension": ((1, 1, 100), (1, 1, 11), {"dimension_numbers": None}),
    "three dimensions": ((1, 4, 3, 4, 5), (4, 4, 2, 2, 2), {"dimension_numbers": None}),
}


def convolve(x, w, **options):
    plain = {"window_strides": (1,) * (x.ndim - 2), "padding": "SAME", "dimension_numbers": CHANNELS_LAST}
    return lax.conv_general_dilated(x, w, **plain | options)


def whole(shape, dtype=np.float32):
    return random(shape, np.int8).astype(dtype)


@pytest.mark.parametrize("case", CASES)
def test_a_convolution_and_its_gradients(device, case):
    x, w, options = CASES[case]

    def with_gradients(x, w):
        y, pullback = jax.vjp(functools.partial(convolve, **options), x, w)
        return y, pullback(y % 3)

    check(with_gradients, whole(x), whole(w), tolerance=0)


@on("gfx906")
@pytest.mark.parametrize("dtype", [np.int32, np.float64, np.complex64])
def test_other_types(device, dtype, x64):
    check(convolve, random((1, 5, 5, 3), dtype), random((2, 3, 3, 4), dtype))


@on(*WAVE_SIZES)
def test_a_layer_is_one_launch_on_the_matrix_unit(device):
    def layer(x, w):
        return jax.nn.relu(convolve(x, w, preferred_element_type=np.float32))

    arguments = whole((1, 9, 9, 32), jnp.bfloat16), whole((3, 3, 32, 32), jnp.bfloat16)
    check(layer, *arguments, tolerance=0)
    counts = count(layer, *arguments)
    assert counts["launches"] == 1
    assert counts["matrix_instructions"] > 0


@pytest.mark.once
@pytest.mark.parametrize(
    ("taps", "dilation", "padding", "layout"),
    [
        ((3, 3), (2, 2), ((2, 1), (1, 2)), CHANNELS_LAST),
        ((4, 1), (2, 2), ((2, 2), (0, 1)), ("NCHW", "OIHW", "NCHW")),
        ((5, 2), (3, 4), ((-2, 7), (5, -1)), ("HWNC", "WOHI", "CWNH")),
    ],
)
def test_a_large_transposed_convolution_skips_the_holes(device, taps, dilation, padding, layout):
    extents = {"N": 2, "C": 48, "I": 48, "O": 32, "H": 17, "W": 16}
    x = whole([extents[letter] for letter in layout[0]])
    w = whole([(extents | dict(zip("HW", taps, strict=True)))[letter] for letter in layout[1]])
    x[1, 1, 1, 1] = np.inf
    spread = functools.partial(convolve, lhs_dilation=dilation, padding=padding, dimension_numbers=layout)
    check(spread, x, w, tolerance=0)

    def with_holes(x, w):
        gaps = dict(zip("HW", dilation, strict=True))
        return spread(lax.pad(x, 0.0, [(0, 0, gaps.get(letter, 1) - 1) for letter in layout[0]]), w, lhs_dilation=None)

    assert count(spread, x, w)["matrix_instructions"] <= 0.6 * count(with_holes, x, w)["matrix_instructions"]


@pytest.mark.once
@isolated("gfx1036")
def test_a_depthwise_convolution_that_fills_the_device_shares_its_loads():
    (device,) = jax.devices("rocm")
    x, w = whole((2, 24, 24, 32)), whole((3, 3, 1, 32))
    numbers = ("NHWC", "HWIO", "NHWC")

    def depthwise(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, numbers, 32)

    check(depthwise, x, w, device=device, tolerance=0)
    assert count(depthwise, x, w, device=device)["global_bytes_read"] < 9 * x.nbytes
