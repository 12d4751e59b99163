"""The factorisations on hard matrices. `LINALG_EVERY_SIZE=1` takes every type on both sides of every switch."""

import os

import lapack
import numpy as np
import pytest
from harness import on

pytestmark = pytest.mark.once

# LAPACK's own tests allow 30.
MAX_RATIO = 2

SOME = {
    "gfx942": [
        ("cholesky", (137, 137), "F"),
        ("triangular_solve", (137, 70), "d"),
        ("lu", (90, 100), "d"),
        ("lu", (1100, 10), "D"),
        ("qr", (70, 150), "F"),
        ("eigh", (67, 67), "d"),
        ("svd", (83, 90), "f"),
        ("svd", (12, 9), "F"),
    ],
    "gfx1151": [
        ("cholesky", (100, 100), "d"),
        ("triangular_solve", (137, 2), "F"),
        ("lu", (70, 60), "D"),
        ("qr", (600, 35), "f"),
        ("eigh", (45, 45), "D"),
        ("eigh", (12, 12), "f"),
    ],
}


def around(*sides):
    return [side + step for side in sides for step in (0, 1)]


def every_size():
    for dtype, (in_lds, rotated) in {"f": (114, 80), "d": (80, 56), "F": (80, 56), "D": (57, 40)}.items():
        held = 2048 // np.dtype(dtype).itemsize
        tall = [(rows, 40) for rows in around(held, 2 * held, 4 * held, 8 * held)]
        for side in [*range(in_lds - 1, in_lds + 3), *around(128, 256)]:
            yield from ((name, (side, side), dtype) for name in ("cholesky", "lu", "qr"))
        yield from ((name, shape, dtype) for name in ("lu", "qr") for shape in [*tall, (40, 700), (20000, 3)])
        for rows in around(128, 256):
            yield from (("triangular_solve", (rows, columns), dtype) for columns in (1, 8, 9, 64, 65))
        for side in [3, *around(rotated, 96, 128)]:
            yield from ((name, (side, side), dtype) for name in ("eigh", "svd"))
        yield from (("svd", shape, dtype) for shape in [(700, 20), (100, 300)])


def assert_accurate(name, shape, dtype, device, kinds=lapack.KINDS):
    for measure, ratios in getattr(lapack, name)(kinds, shape, np.dtype(dtype), device).items():
        assert (ratios * min(max(shape) / 10, 1) <= MAX_RATIO).all(), (measure, dict(zip(kinds, ratios, strict=True)))


@pytest.mark.parametrize(
    ("device", "name", "shape", "dtype"),
    [(target, *case) for target, cases in SOME.items() for case in cases],
    indirect=["device"],
    ids=str,
)
def test_errors_are_a_small_multiple_of_n_times_epsilon(device, name, shape, dtype, x64):
    assert_accurate(name, shape, dtype, device)


@on("gfx906", "gfx908", "gfx950", "gfx1201")
def test_each_kind_of_gemm_serves_the_blocked_algorithms(device, x64):
    assert_accurate("svd", (60, 60), "d", device, kinds=["graded"])


if os.environ.get("LINALG_EVERY_SIZE"):

    @on("gfx942", "gfx1151")
    @pytest.mark.parametrize(("name", "shape", "dtype"), list(every_size()), ids=str)
    def test_both_sides_of_every_switch(device, name, shape, dtype, x64):
        assert_accurate(name, shape, dtype, device)
