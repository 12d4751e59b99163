"""Work that keeps a device busy."""

import contextlib
import ctypes
import functools
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np

from pjrt_rocm import simulator

# Only a test that is failing waits this long.
PATIENCE = 30


def hip():
    library = ctypes.CDLL(simulator.library_path())
    library.pjrt_rocm_simulator_last_message.restype = ctypes.c_char_p
    return library


def foreign_stream():
    """A stream of device 0, as another library would make it."""
    stream = ctypes.c_void_p()
    assert hip().hipStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
    return stream.value


@contextlib.contextmanager
def held(stream=None):
    """Stops a stream, by default that of device 0's kernels, until the block ends. The block must not wait for it."""
    stream = ctypes.c_void_p(stream or jax.devices()[0].get_stream_for_external_ready_events())
    gate, opened_in_time = threading.Event(), []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: opened_in_time.append(gate.wait(PATIENCE)))
    assert hip().hipLaunchHostFunc(stream, callback, None) == 0
    try:
        yield
    finally:
        gate.set()
        hip().hipStreamSynchronize(stream)
    assert opened_in_time == [True], "the host waited for the stream"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def slow_function(seconds):
    """A function that enqueues one run, which took at least this long when it was tried."""
    x, turns = jax.device_put(np.ones(1 << 14, np.float32)), 1000
    while True:
        looped = jax.jit(lambda x, turns=turns: jax.lax.fori_loop(0, turns, lambda _, x: jnp.tanh(x), x))
        compiled, start = looped.lower(x).compile(), time.monotonic()
        compiled(x).block_until_ready()
        taken = time.monotonic() - start
        if taken >= seconds:
            return functools.partial(compiled, x)
        turns = int(turns * min(30, 1.3 * seconds / taken))
