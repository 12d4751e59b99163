"""Where real HIP is unkind: its locks, faults that stay, and what its releases lack."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from simulator.hip import DEFAULT_KIND, Hip, HipError
from simulator.test_streams import held

PORTABLE, COHERENT, NON_COHERENT = 1, 0x4000_0000, 0x8000_0000
MULTIPROCESSOR_COUNT = 63
ILLEGAL_ADDRESS = 700


def release(version, devices):
    return Hip().start(devices, PJRT_ROCM_SIMULATOR_HIP_VERSION=version)


def test_a_wait_for_an_event_holds_its_lock(hip):
    stream, event = hip.stream(), hip.get("EventCreate")
    with ThreadPoolExecutor(2) as threads:
        with held(hip, stream):
            hip.EventRecord(event, stream)
            threads.submit(hip.EventSynchronize, event)
            # Queries are answered until the other thread has the lock.
            for _ in range(1000):
                query = threads.submit(hip.library.hipEventQuery, ctypes.c_uint64(event))
                if wait([query], timeout=1).not_done:
                    break
                threading.Event().wait(0.01)
        assert query.result() == 0


def test_a_sticky_fault_fails_every_later_call_on_every_device():
    hip = Hip().start("gfx942,gfx1100", PJRT_ROCM_SIMULATOR_FAULTS="sticky")
    source = hip.get("Malloc", 4)
    with pytest.raises(HipError, match="hipErrorInvalidDevice"):
        hip.SetDevice(9)
    hip.SetDevice(1)
    stream, target = hip.stream(), hip.pinned(1)
    hip.DeviceEnablePeerAccess(0, 0)
    with pytest.raises(HipError, match="use after free"), held(hip, stream):
        hip.MemcpyAsync(target, source, 4, DEFAULT_KIND, stream)
        hip.Free(source)
    assert [hip.library.hipGetLastError(), hip.library.hipGetLastError()] == [ILLEGAL_ADDRESS] * 2
    for call in (lambda: hip.SetDevice(0), lambda: hip.get("Malloc", 4), hip.DeviceReset):
        with pytest.raises(HipError, match=r"hipErrorIllegalAddress.*use after free"):
            call()


def test_hip_7_does_not_survive_a_bad_stream():
    hip = release("7.2", "gfx942")
    assert hip.get("RuntimeGetVersion") == 70_200_000
    with pytest.raises(HipError, match="would crash"):
        hip.StreamWaitEvent(2**64 - 1, hip.get("EventCreate"), 0)
    assert hip.library.hipDeviceSynchronize() == ILLEGAL_ADDRESS


def test_old_releases_know_fewer_gpus_and_no_apus_and_cap_an_allocation():
    assert release("6.3", "gfx950,gfx1151,gfx1152,gfx1153").targets() == ["gfx1151"]
    assert not release("6.0", "gfx1151").properties(0)["integrated"]
    assert release("6.3", "gfx942@1000B").get("Malloc", 1000)
    hip = release("6.2", "gfx942@1000B")
    with pytest.raises(HipError, match=r"hipErrorOutOfMemory.*at most 850"):
        hip.get("Malloc", 851)
    assert hip.get("Malloc", 850)


def test_the_strict_level_allows_only_fine_grained_pinned_memory():
    hip = Hip().start("gfx942", PJRT_ROCM_SANITIZE="strict")
    assert all(hip.get("HostMalloc", 4, flags) for flags in (0, PORTABLE | COHERENT))
    for flags, words in ((PORTABLE, "coarse"), (NON_COHERENT, "coarse"), (COHERENT | NON_COHERENT, "contradict")):
        with pytest.raises(HipError, match=words):
            hip.get("HostMalloc", 4, flags)


def test_a_device_can_be_given_its_count_of_compute_units():
    hip = Hip().start("gfx942,gfx942:cus=38:xnack+@24GiB,gfx1100,gfx1100:cus=84")
    counts = [hip.get("DeviceGetAttribute", MULTIPROCESSOR_COUNT, index) for index in range(4)]
    np.testing.assert_array_equal(counts, [304, 38, 48, 42])
    for entry, words in {
        "gfx942:cus=0": "not a count",
        "gfx1100:cus=5": "pairs",
        "gfx942:cus=1:cus=2": "twice",
    }.items():
        with pytest.raises(HipError, match=words):
            Hip().start(entry)
