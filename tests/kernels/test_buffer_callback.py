"""`jax.experimental.buffer_callback`."""

import ctypes
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, gpu, random
from hip_kernel.rms_norm import hip_library
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback


@pytest.fixture(scope="module")
def copy():
    hip = ctypes.CDLL(hip_library())

    def enqueue(context, to, source):
        addresses = (ctypes.c_void_p(buffer.__cuda_array_interface__["data"][0]) for buffer in (to, source))
        size = ctypes.c_size_t(int(np.prod(source.shape)) * source.dtype.itemsize)
        assert hip.hipMemcpyAsync(*addresses, size, 4, ctypes.c_void_p(context.stream)) == 0

    return enqueue


def test_a_callback_enqueues_work_on_trees_of_buffers(copy):
    device = gpu("gfx1100")

    def swap(context, out, pair, *, other):
        assert (context.stage, context.device_ordinal) == (ExecutionStage.EXECUTE, device.id)
        assert (other.shape, other.ndim, other.writeable, out["a"].writeable) == ((2, 3), 2, False, True)
        copy(context, out["a"], other)
        copy(context, out["b"], pair[1])

    def function(x, y):
        return buffer_callback(swap, {"a": x, "b": y})((x, y * 2), other=x + 1)

    x, y = jax.device_put((random((2, 3)), random(5, jnp.bfloat16)), device)
    assert_close(jax.jit(function)(x, y), {"a": x + 1, "b": y * 2})


def test_it_runs_in_a_loop_beside_other_callbacks_and_lives_as_long_as_its_executable(copy):
    def callback(context, out, x):
        copy(context, out, x)

    seen = []

    def step(_, x, callback=callback):
        jax.debug.callback(seen.append, x[0])
        return buffer_callback(callback, x)(x) + 1

    compiled = jax.jit(lambda x, n, step=step: jax.lax.fori_loop(0, n, step, x)).lower(np.zeros(2, "f"), 3).compile()
    watcher = weakref.ref(callback)
    del callback, step
    jax.clear_caches()
    gc.collect()
    assert_close(compiled(np.zeros(2, "f"), 3), np.float32([3, 3]))
    jax.effects_barrier()
    assert seen == [0, 1, 2]
    del compiled
    jax.clear_caches()
    gc.collect()
    assert watcher() is None


def test_a_buffer_can_be_viewed_through_dlpack_and_not_by_numpy():
    views = []

    def look(context, out, x):
        ctypes.CDLL(hip_library()).hipStreamSynchronize(ctypes.c_void_p(context.stream))
        views.append(np.array(jax.dlpack.from_dlpack(x)))
        with pytest.raises(TypeError, match="on the GPU"):
            np.asarray(x)

    x = random((3, 4), jnp.bfloat16)
    buffer_callback(look, (), has_side_effect=True)(jnp.asarray(x))
    assert_close(views, [x])


def test_an_exception_reaches_the_caller_with_its_traceback():
    def divide(context, out, x):
        return 1 / 0

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)in divide.*ZeroDivisionError"):
        buffer_callback(divide, random(3))(random(3))
