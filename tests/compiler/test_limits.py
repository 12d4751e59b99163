"""Programs with very many operands, and with very long loop bodies."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, check, on, random
from jax import lax

pytestmark = pytest.mark.once


def arrays(count, shape):
    return [random(shape, np.int32, seed) for seed in range(count)]


def add_each(left, right):
    return [x + y for x, y in zip(left, right, strict=True)]


@on(*WAVE_SIZES)
def test_a_sort_of_more_arrays_than_a_launch_takes(device):
    check(lambda *columns: lax.sort(columns, num_keys=1), *arrays(257, 9))


def test_a_sort_by_more_keys_than_lds_has_room_for():
    columns = [np.zeros((40, 2), np.int32)] * 66 + arrays(2, (40, 2))
    check(lambda *columns: lax.sort(columns, 0, num_keys=67), *columns)


@pytest.mark.parametrize("shape", [(3, 4), (2, 16)])
def test_a_reduction_of_more_arrays_than_a_launch_takes(shape):
    inputs = arrays(260, shape)
    totals = jax.jit(lambda *inputs: lax.reduce(list(inputs), [np.int32(0)] * 260, add_each, [1]))(*inputs)
    np.testing.assert_array_equal(totals, np.sum(inputs, 2))


def test_such_a_launch_in_a_loop():
    def shuffle(*columns):
        return lax.fori_loop(0, 3, lambda i, x: lax.sort((x[0] * x[0] % 7, *x[1:]), num_keys=1), columns)

    check(shuffle, *arrays(257, 5))


@pytest.mark.parametrize("function", [jnp.sin, lambda x: jnp.abs(x) ** x], ids=["sin", "pow"])
def test_a_long_loop_body_is_cut_into_kernels_of_bounded_length(function, tmp_path, monkeypatch):
    """LLVM's time grows faster than a kernel does."""

    def body(_, x):
        for step in range(400):
            x = function(x) * (step + 1.5) + x
        return x

    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
    jax.jit(lambda x: lax.fori_loop(0, 100, body, x)).lower(np.zeros(64, np.float32)).compile()
    (text,) = tmp_path.glob("*/*.ll")
    calls = [len(re.findall(r"call .*@__ocml", kernel)) for kernel in text.read_text().split("target triple")]
    assert 0 < max(calls) < 150
