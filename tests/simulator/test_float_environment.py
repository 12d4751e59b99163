"""Neither the simulator nor the compiler takes flush-to-zero or a rounding mode from the thread that calls it."""

import contextlib
import ctypes
import platform

import harness
import jax
import numpy as np
import pytest
from simulator import clang
from simulator.hip import Hip

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets MXCSR")

SOURCE = """
    #include "ids.h"
    kernel void multiply(global float *out, global const float *x, global const float *y) {
      out[GLOBAL_ID(x)] = x[LOCAL_ID(x)] * y[LOCAL_ID(x)];
    }
"""

# A denormal result, a denormal input, and a product that rounds up.
X, Y = np.float32([1e-20, 1e-40, 0.1]), np.float32([1e-20, 1e10, 0.1])

LIBM = ctypes.CDLL("libm.so.6")
MXCSR, FLUSH_TO_ZERO, DENORMALS_ARE_ZERO, TOWARD_ZERO = 7, 0x8000, 0x40, 0x6000


@contextlib.contextmanager
def careless_thread():
    """Sets all three for this thread, and checks that they are still set at the end."""
    expected = X * Y
    saved = (ctypes.c_uint32 * 8)()
    LIBM.fegetenv(saved)
    careless = type(saved)(*saved)
    careless[MXCSR] |= FLUSH_TO_ZERO | DENORMALS_ARE_ZERO | TOWARD_ZERO
    LIBM.fesetenv(careless)
    try:
        yield
        assert ((X * Y).view(np.uint32) != expected.view(np.uint32)).all()
    finally:
        LIBM.fesetenv(saved)


# The longer launch spreads over the host's cores.
@pytest.mark.parametrize("workgroups", [1, 20000])
def test_kernels(workgroups):
    code, out = clang.compile_source(SOURCE, "gfx942"), np.zeros((workgroups, 3), np.float32)
    with careless_thread():
        Hip().start("gfx942").run(code, "multiply", workgroups, 3, out, X.copy(), Y.copy())
    assert (out == X * Y).all()


def test_folded_constants(device, tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
    lowered = jax.jit(lambda: [jax.lax.mul(x, y) for x, y in zip(X, Y, strict=True)]).lower()
    with careless_thread():
        compiled = lowered.compile()
    (dump,) = tmp_path.iterdir()
    assert "multiply" in (dump / "imported.ir").read_text().lower()
    assert "multiply" not in (dump / "simplified.ir").read_text().lower()
    np.testing.assert_array_equal(np.array(compiled()), X * Y)


@harness.isolated()
def test_a_process_whose_first_program_holds_a_large_constant():
    table, x = harness.random((260, 260)), np.full((260, 260), 1e-20, np.float32)
    jax.jit(lambda x: x + table)(x).block_until_ready()
    np.testing.assert_array_equal(jax.jit(lambda x: x * x)(x), x * x)
