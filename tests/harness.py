"""What the tests share: choosing devices, comparing with JAX's CPU backend, counting work, and fresh processes."""

import functools
import inspect
import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pjrt_rocm

ROOT = Path(__file__).resolve().parent.parent
IS_SIMULATED = bool(os.environ.get("PJRT_ROCM_SIMULATE"))

FAMILIES = ("gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950")
FAMILIES += ("gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1201")
WAVE_SIZES = ("gfx942", "gfx1151")

# Relative and absolute, with room for another order of summation over inputs of about 1.
_TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5, "float64": 1e-12}
_TOLERANCES |= {"complex64": _TOLERANCES["float32"], "complex128": _TOLERANCES["float64"]}


def gpus(*targets):
    """Distinct devices, one for each target; `None` stands for any. Skips the test if the machine lacks one."""
    free, chosen = list(jax.devices("rocm")), []
    for target in targets:
        matching = [device for device in free if target in (None, device.compute_capability)]
        if not matching:
            pytest.skip(f"needs the GPUs {targets}")
        chosen.append(matching[0])
        free.remove(matching[0])
    return chosen


def gpu(target=None):
    return gpus(target)[0]


def on(*targets):
    """Runs a test once for each target, as its `device`. On real GPUs it runs once for each of those instead."""
    if not IS_SIMULATED:
        targets = sorted({device.compute_capability for device in jax.devices("rocm")})
    return pytest.mark.parametrize("device", targets, indirect=True)


def random(shape, dtype=np.float32, seed=0):
    """A NumPy array of standard normal numbers, or of small integers. Equal arguments give equal arrays."""
    generator = np.random.default_rng([seed, *np.atleast_1d(shape).astype(int)])
    if dtype in (bool, np.bool_):
        return np.asarray(generator.random(shape) < 0.5)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return np.asarray(generator.integers(max(limits.min, -9), min(limits.max, 9) + 1, shape)).astype(dtype)
    values = generator.standard_normal(shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def assert_close(actual, expected, tolerance=None):
    """Compares pytrees. Types and shapes must be equal; so must values, but for floats of 16 bits and more."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if jnp.issubdtype(ours.dtype, jnp.inexact):
            bound = _TOLERANCES.get(ours.dtype.name, 0) if tolerance is None else tolerance
            wide = np.complex128 if np.iscomplexobj(ours) else np.float64
            np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), rtol=bound, atol=bound)
        else:
            np.testing.assert_array_equal(ours, theirs)


def run_on(device, function, *arguments):
    with jax.default_device(device):
        return jax.block_until_ready(jax.jit(function)(*jax.device_put(arguments, device)))


def on_cpu(function, *arguments):
    return run_on(jax.devices("cpu")[0], function, *arguments)


def check(function, *arguments, device=None, tolerance=None):
    """Asserts that the jitted function gives on a GPU what it gives on the CPU backend, and returns that."""
    actual = run_on(device or _default_device(), function, *arguments)
    assert_close(actual, on_cpu(function, *arguments), tolerance)
    return actual


def count(function, *arguments, device=None):
    """By how much one run of the jitted function raises each of the simulator's counters, its uploads aside."""
    if not IS_SIMULATED:
        pytest.skip("needs the simulator's counters")
    device = device or _default_device()
    with jax.default_device(device):
        arguments = jax.block_until_ready(jax.device_put(arguments, device))
        compiled = jax.jit(function).lower(*arguments).compile()
        before = pjrt_rocm.simulator.counters(device.id)
        jax.block_until_ready(compiled(*arguments))
    return {name: value - before[name] for name, value in pjrt_rocm.simulator.counters(device.id).items()}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _default_device():
    return jax.config.jax_default_device or gpu()


def run_process(command, *, simulate="gfx942", status=0, stdin=None, timeout=300, cwd=None, **variables):
    """Runs a command as a user would, with none of the suite's settings but the sanitizer's, and checks its status.

    `variables` are added to the environment, and one that is `None` is taken out. Returns the finished process.
    """
    users = {"JAX_PLATFORMS": "rocm", "JAX_NUM_CPU_DEVICES": None, "XLA_PYTHON_CLIENT_ALLOCATOR": None}
    merged = os.environ | users | {"PJRT_ROCM_SIMULATE": simulate} | variables
    environment = {name: str(value) for name, value in merged.items() if value is not None}
    process = subprocess.run(
        list(map(str, command)), input=stdin, env=environment, cwd=cwd, capture_output=True, text=True, timeout=timeout
    )
    assert process.returncode == status, f"exit status {process.returncode}\n{process.stdout}\n{process.stderr}"
    return process


def run_python(code, *arguments, **options):
    """Runs Python source in a fresh process, with the options of `run_process`."""
    return run_process([sys.executable, "-c", inspect.cleandoc(code), *arguments], **options)


def isolated(simulate="gfx942", **options):
    """Runs a test's body in a fresh process, with the options of `run_process`. Its arguments must be picklable."""

    def decorate(test):
        @functools.wraps(test)
        def spawn(**arguments):
            code = """
                import pickle, runpy, sys
                sys.path, path, name, arguments = pickle.loads(bytes.fromhex(sys.stdin.read()))
                runpy.run_path(path)[name].__wrapped__(**arguments)
            """
            call = pickle.dumps((sys.path, inspect.getfile(test), test.__name__, arguments))
            run_python(code, stdin=call.hex(), simulate=simulate, **options)

        return spawn

    return decorate
