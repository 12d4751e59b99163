"""HIP calls that fail, errors that others leave behind, and kernels that fault."""

import ctypes
import gc
import itertools
import re
import tempfile
import time

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, ROOT, isolated
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from runtime.work import hip, slow_function

from pjrt_rocm import simulator

needs_simulator = pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")


@needs_simulator
def test_a_stale_error_of_another_library_does_not_fail_our_work(device):
    assert hip().hipSetDevice(999) != 0
    assert jax.jit(lambda x: x * 3)(np.int32(14)) == 42
    hip().hipGetLastError()


@needs_simulator
def test_asking_about_unfinished_work_leaves_another_librarys_error_alone(device):
    # The calling thread waits for the device before a callback.
    step = jax.jit(lambda x: jax.pure_callback(np.negative, x, x * 3)).lower(np.int32(0)).compile()
    status = hip().hipSetDevice(999)
    assert step(np.int32(14)) == -42
    assert hip().hipGetLastError() == status != 0


@needs_simulator
def test_a_failure_of_ours_leaves_no_error_and_no_other_current_device_behind():
    step, x = jax.jit(lambda x: x + 1), jax.device_put(np.int32(1), jax.devices()[1])
    step(x)
    simulator.fail_next("hipModuleLaunchKernel")
    with pytest.raises(ValueError, match=r"add could not be run on device 1.*hipModuleLaunchKernel"):
        step(x)

    current = ctypes.c_int(-1)
    assert hip().hipGetLastError() == 0
    assert (hip().hipGetDevice(ctypes.byref(current)), current.value) == (0, 0)
    assert step(x) == 2


@needs_simulator
def test_a_copy_to_the_host_outlasts_a_failed_call(device):
    x = jax.device_put(np.arange(5)).block_until_ready()
    simulator.fail_next("hipMemcpyAsync")
    np.testing.assert_array_equal(x, np.arange(5))


@pytest.mark.once
@isolated()
def test_a_program_outlasts_a_failure_that_took_the_upload_of_its_constants():
    table, x = np.arange(100, dtype=np.int32) ** 2, jax.device_put(np.int32(1)).block_until_ready()
    lowered = jax.jit(lambda x: x + table).lower(x)
    # As many times as it is tried.
    for _ in range(4):
        simulator.fail_next("hipEventRecord")
    compiled = lowered.compile()
    assert not is_still_armed("hipEventRecord")
    np.testing.assert_array_equal(compiled(x), table + 1)


def use_everything():
    """Starts a client, and does all that takes a HIP call."""
    devices = jax.devices()
    if len(devices) < 3:
        raise RuntimeError("a device was skipped")
    x = np.arange(6, dtype=np.int32)
    mesh, split = Mesh(devices, "i"), PartitionSpec("i")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=split, out_specs=split)
    def shift(x):
        return jax.lax.ppermute(x + 1, "i", [(0, 1), (1, 2)])

    with tempfile.TemporaryDirectory() as folder, jax.profiler.trace(folder):
        np.testing.assert_array_equal(shift(x), [0, 0, 1, 2, 3, 4])
    large = np.arange(1 << 18, dtype=np.int32)
    np.testing.assert_array_equal(jax.device_put(large), large)
    with pytest.raises(jax.errors.JaxRuntimeError):
        jax.device_put(np.broadcast_to(np.uint8(0), 1 << 30))


def stop_client():
    jax.extend.backend.clear_backends()
    gc.collect()
    deadline = time.monotonic() + 30
    while any(simulator.counters(index)["allocated_bytes"] for index in range(3)):
        assert time.monotonic() < deadline, "device memory has leaked"
        time.sleep(0.05)


def is_still_armed(name):
    function = getattr(hip(), name)
    status = function(*[ctypes.c_void_p()] * 11)
    return status != 0 and b"fail_next" in hip().pjrt_rocm_simulator_last_message()


@pytest.mark.once
@isolated("gfx942@64MiB,gfx942@64MiB,gfx1100@64MiB")
def test_each_hip_function_fails_in_turn_with_an_exception_or_a_recovery():
    names = re.findall(r"fn (hip\w+)\(", (ROOT / "crates/hip/src/sys.rs").read_text())
    assert len(names) > 30
    # These are called only after another has failed.
    apart = ["hipGetErrorName", "hipGetLastError"]
    for name in [name for name in names if name not in apart]:
        simulator.fail_next(name)
        try:
            use_everything()
        except RuntimeError as error:
            assert name in str(error) or "skipped" in str(error), (name, error)
        stop_client()
        assert hip().hipGetLastError() == 0, name
        assert not is_still_armed(name), f"{name} was never called"
        hip().hipGetLastError()

    for name in [*apart, "hipModuleLaunchKernel"]:
        simulator.fail_next(name)
    with pytest.raises(RuntimeError, match="hipModuleLaunchKernel"):
        use_everything()
    use_everything()


def offloading_in_a_pending_call(x, limit):
    def step(row, _):
        return jnp.sort(row) + 1, jax.device_put(row, jax.memory.Space.Host)

    def gather(total, row):
        return total + jax.device_put(row, jax.memory.Space.Device), None

    total = lax.scan(gather, x, lax.scan(step, x, length=3)[1])[0]
    return lax.while_loop(lambda total: total[0] < limit, lambda total: jnp.sort(total) + 1, total)


@pytest.mark.once
@isolated("gfx942@256KiB", PJRT_ROCM_HOST_SPILL="16MiB", XLA_PYTHON_CLIENT_ALLOCATOR="platform")
def test_each_hip_call_of_offloading_spilling_and_pending_fails_in_turn():
    x = np.arange(1024, dtype=np.int32)
    compiled = jax.jit(offloading_in_a_pending_call).lower(x, 0).compile()
    kept = [jax.device_put(np.full(60_000, n, np.uint8)) for n in range(6)]
    first = jax.jit(lambda x: x[0]).lower(kept[0]).compile()

    def work(arm):
        """Each stage pushes some of the kept arrays off the device."""
        arm(0)
        result = compiled(x, 5)
        arm(1)
        np.testing.assert_array_equal(result, 4 * x + 5)
        arm(2)
        assert [first(array) for array in kept] == list(range(6))

    names = ["hipMalloc", "hipHostMalloc", "hipMemcpyAsync", "hipModuleLaunchKernel", "hipStreamCreateWithFlags"]
    names += ["hipEventCreateWithFlags", "hipEventRecord", "hipEventQuery", "hipStreamWaitEvent", "hipFree"]
    failed = set()
    for name, stage in itertools.product(names, range(3)):
        try:
            work(lambda now, name=name, stage=stage: now == stage and simulator.fail_next(name))
        except (RuntimeError, ValueError) as error:
            assert name in str(error), (name, stage, error)
            failed.add(name)
        is_still_armed(name)
        hip().hipGetLastError()
        work(lambda _: None)
    assert failed >= {"hipMemcpyAsync", "hipModuleLaunchKernel"}


@pytest.mark.once
@isolated("gfx942,gfx1100", XLA_PYTHON_CLIENT_ALLOCATOR="platform")
def test_a_kernel_fault_reaches_every_dependent_array_and_no_other():
    first, second = jax.devices()
    step = jax.jit(lambda x: x + 1)
    good = step(jax.device_put(np.arange(7), first)).block_until_ready()
    elsewhere = step(jax.device_put(np.arange(7), second)).block_until_ready()
    doomed = jax.device_put(np.arange(7), first).block_until_ready()
    assert hip().hipFree(ctypes.c_void_p(doomed.unsafe_buffer_pointer())) == 0

    faulted = step(doomed)
    dependents = [lambda: step(step(faulted)), lambda: step(jax.device_put(faulted, second)), lambda: faulted]
    for dependent in dependents * 2:
        with pytest.raises(jax.errors.JaxRuntimeError, match="device 0 failed"):
            np.asarray(dependent())

    np.testing.assert_array_equal(step(good), np.arange(7) + 2)
    np.testing.assert_array_equal(step(elsewhere), np.arange(7) + 2)


@pytest.mark.once
@isolated(XLA_PYTHON_CLIENT_ALLOCATOR="platform")
def test_a_kernel_fault_that_an_upload_waits_for_spoils_no_later_upload():
    large, spin = np.arange(1 << 18, dtype=np.int32), slow_function(1)
    step = jax.jit(lambda x: x + 1).lower(large).compile()
    doomed = jax.device_put(large).block_until_ready()
    assert hip().hipFree(ctypes.c_void_p(doomed.unsafe_buffer_pointer())) == 0

    spin()
    # The upload takes the memory of the result that is dropped here.
    step(doomed)
    with pytest.raises(jax.errors.JaxRuntimeError, match="device 0 failed"):
        jax.device_put(large).block_until_ready()
    np.testing.assert_array_equal(jax.device_put(large), large)


@pytest.mark.once
@isolated("gfx942,gfx1100", XLA_PYTHON_CLIENT_ALLOCATOR="platform", PJRT_ROCM_SIMULATOR_FAULTS="sticky")
def test_after_a_fault_that_stays_every_use_of_any_gpu_asks_for_a_restart():
    first, second = jax.devices()
    step = jax.jit(lambda x: x + 1)
    # A call that merely fails is no such fault.
    simulator.fail_next("hipModuleLaunchKernel")
    with pytest.raises(jax.errors.JaxRuntimeError) as passing:
        step(np.arange(7))
    assert "restart" not in str(passing.value)
    here, there, doomed = (step(jax.device_put(np.arange(7), d)).block_until_ready() for d in (first, second, first))
    assert hip().hipFree(ctypes.c_void_p(doomed.unsafe_buffer_pointer())) == 0

    for use in (
        lambda: step(doomed),
        lambda: here,
        lambda: there,
        lambda: step(there),
        lambda: there * 5,
        lambda: jax.device_put(here, second),
        lambda: jax.device_put(np.zeros(1 << 20), second),
    ):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"use after free.*restart the process"):
            np.asarray(use())
