"""Limits, poison, and the checks on copies."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from harness import resident_bytes
from simulator.hip import DEFAULT_KIND, Hip, HipError


def test_memory_has_a_limit_and_comes_back(hip):
    free = hip.get("MemGetInfo", 0)
    pointer = hip.get("Malloc", free)
    assert hip.counters()["allocated_bytes"] == 64 << 20
    with pytest.raises(HipError, match=r"hipErrorOutOfMemory: 1 bytes .* 0 free"):
        hip.get("Malloc", 1)
    hip.Free(pointer)
    assert hip.get("MemGetInfo", 0) == free
    assert hip.counters()["peak_allocated_bytes"] == 64 << 20


@pytest.mark.parametrize("allocator", ["Malloc", "HostMalloc"])
def test_an_absurd_size_is_out_of_memory(hip, allocator):
    with pytest.raises(HipError, match="hipErrorOutOfMemory"):
        hip.get(allocator, 2**64 - 1, 0)


@pytest.mark.parametrize("size", [24, 100_000, 5_000_000])
def test_fresh_memory_is_nan_in_every_type(hip, size):
    for _ in range(2):
        pointer = hip.get("Malloc", size)
        fresh = hip.download(pointer, size, np.uint8)
        for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
            assert np.isnan(fresh.view(dtype)).all()
        hip.Memset(pointer, 0, size)
        hip.Free(pointer)
    assert np.isnan(hip.pinned(size // 4).view(np.float32)).all()


def test_a_huge_allocation_costs_only_what_is_touched(hip):
    hip.SetDevice(3)
    before = resident_bytes()
    pointer = hip.get("Malloc", 90 << 30)
    hip.MemsetD32(pointer + (89 << 30), 0x3F800000, 1)
    np.testing.assert_equal(hip.download(pointer + (89 << 30) - 4, 3, np.float32), [np.nan, 1, np.nan])
    assert np.isnan(hip.download(pointer + (88 << 30), 1, np.float32))
    assert resident_bytes() - before < 16 << 20
    hip.Free(pointer)


def test_a_large_device_can_be_filled_with_small_blocks(hip):
    hip.SetDevice(3)
    pointers = [hip.get("Malloc", 32 << 20) for _ in range(hip.get("MemGetInfo", 0) >> 25)]
    assert len(pointers) > 3000
    for pointer in pointers:
        hip.Free(pointer)


def test_a_reset_frees_one_device():
    hip = Hip().start("gfx906,gfx906")
    kept = hip.upload(np.int32([3]))
    hip.SetDevice(1)
    stream = hip.stream()
    hip.MemsetAsync(hip.get("Malloc", 100), 0, 100, stream)
    hip.DeviceReset()
    assert hip.counters(1)["allocated_bytes"] == 0
    with pytest.raises(HipError, match="hipErrorInvalidHandle"):
        hip.StreamSynchronize(stream)
    hip.SetDevice(0)
    assert hip.download(kept, 1) == 3


def test_fills_write_their_pattern_and_no_more(hip):
    pointer = hip.upload(np.zeros(20, np.uint16))
    hip.MemsetD16(pointer + 2, 0x1234, 11)
    hip.MemsetD8(pointer + 30, 0x56, 2)
    assert hip.download(pointer, 20, np.uint16).tolist() == [0, *[0x1234] * 11, 0, 0, 0, 0x5656, 0, 0, 0, 0]


def test_bad_copies_are_refused(hip):
    host, pointer, freed = np.zeros(100, np.uint8), hip.get("Malloc", 64), hip.get("Malloc", 64)
    hip.Free(freed)
    for call, complaint in [
        (lambda: hip.MemcpyHtoD(pointer, host, 65), "out of bounds"),
        (lambda: hip.MemcpyDtoH(host, pointer + 60, 5), "out of bounds"),
        (lambda: hip.MemcpyDtoH(host, pointer + 64, 1), "out of bounds"),
        (lambda: hip.MemsetD32(pointer, 0, 2**62 + 1), "out of bounds"),
        (lambda: hip.MemcpyDtoH(host, freed, 4), "use after free"),
        (lambda: hip.MemcpyHtoD(host, host, 4), "is not device memory"),
        (lambda: hip.MemcpyDtoH(pointer, pointer + 8, 4), "hipErrorInvalidMemcpyDirection"),
        (lambda: hip.Memcpy(pointer, host, 4, 9), "hipErrorInvalidMemcpyDirection"),
        (lambda: hip.MemcpyDtoD(pointer, pointer + 2, 4), "overlap"),
        (lambda: hip.MemcpyHtoD(pointer, 0, 4), "null"),
        (lambda: hip.Malloc(0, 4), "null"),
    ]:
        with pytest.raises(HipError, match=complaint):
            call()


def test_only_whole_live_allocations_are_freed(hip):
    pointer, pinned = hip.get("Malloc", 64), hip.pinned(4)
    for call in (lambda: hip.Free(pointer + 4), lambda: hip.Free(pinned), lambda: hip.HostFree(pointer)):
        with pytest.raises(HipError, match="did not come from"):
            call()
    hip.Free(pointer)
    hip.Free(0)
    with pytest.raises(HipError, match="has been freed"):
        hip.Free(pointer)


def test_memory_from_a_stream_is_counted_and_is_freed_after_the_streams_work(hip):
    stream, result, before = hip.stream(), hip.pinned(1, 0), hip.counters()["allocated_bytes"]
    pointer = hip.get("MallocAsync", 4, stream)
    assert hip.counters()["allocated_bytes"] == before + 4
    hip.MemsetD32Async(pointer, 7, 1, stream)
    hip.MemcpyAsync(result, pointer, 4, DEFAULT_KIND, stream)
    hip.FreeAsync(pointer, stream)
    hip.StreamSynchronize(stream)
    assert (result[0], hip.counters()["allocated_bytes"]) == (7, before)
    with pytest.raises(HipError, match="use after free"):
        hip.download(pointer, 1)


def test_memory_comes_from_and_goes_to_live_streams_only(hip):
    gone, pointer = hip.stream(), hip.get("MallocAsync", 4, 0)
    hip.StreamDestroy(gone)
    for call in (lambda: hip.get("MallocAsync", 4, gone), lambda: hip.FreeAsync(pointer, gone)):
        with pytest.raises(HipError, match="hipErrorInvalidHandle"):
            call()
    hip.FreeAsync(pointer, 0)


def test_a_pointer_of_another_device_needs_peer_access(hip):
    theirs = hip.upload(np.int32([5]))
    hip.SetDevice(1)
    ours = hip.get("Malloc", 4)
    for call in (lambda: hip.MemcpyDtoD(ours, theirs, 4), lambda: hip.MemsetAsync(theirs, 0, 4, hip.stream())):
        with pytest.raises(HipError, match=r"is memory of device 0 .*, but the stream is of device 1"):
            call()
    hip.DeviceEnablePeerAccess(0, 0)
    with pytest.raises(HipError, match="hipErrorPeerAccessAlreadyEnabled"):
        hip.DeviceEnablePeerAccess(0, 0)
    hip.MemcpyDtoD(ours, theirs, 4)
    hip.DeviceDisablePeerAccess(0)
    assert hip.download(ours, 1) == 5


def test_peer_copies_are_counted_where_they_arrive(hip):
    source, stream = hip.upload(np.arange(100, dtype=np.int32)), hip.stream()
    hip.SetDevice(1)
    destination, before = hip.get("Malloc", 400), [hip.counters(index)["peer_bytes_received"] for index in (0, 1)]
    with pytest.raises(HipError, match="is not memory of device 0"):
        hip.MemcpyPeerAsync(destination, 0, source, 1, 400, stream)
    hip.MemcpyPeerAsync(destination, 1, source, 0, 400, stream)
    assert [hip.counters(index)["peer_bytes_received"] for index in (0, 1)] == [before[0], before[1] + 400]
    assert hip.download(destination, 100).tolist() == list(range(100))


def test_peer_access_can_be_denied(hip):
    source = hip.get("Malloc", 4)
    hip.SetDevice(2)
    assert [hip.get("DeviceCanAccessPeer", *pair) for pair in [(0, 1), (0, 2), (2, 0), (0, 0)]] == [1, 0, 0, 0]
    with pytest.raises(HipError, match="has no peer access"):
        hip.DeviceEnablePeerAccess(0, 0)
    with pytest.raises(HipError, match="hipErrorPeerAccessUnsupported"):
        hip.MemcpyPeer(hip.get("Malloc", 4), 2, source, 0, 4)


def test_registered_memory_is_pinned_until_it_is_unregistered(hip):
    host, stream, source = np.zeros(4, np.int32), hip.stream(), hip.upload(np.int32([1, 2, 3, 4]))
    memory_type = lambda pointer: hip.get("PointerGetAttributes", pointer, ctype=ctypes.c_char * 32)  # noqa: E731
    hip.HostRegister(host, host.nbytes, 0)
    assert (memory_type(host), memory_type(source)) == (b"\1", b"\2")
    with pytest.raises(HipError, match="hipErrorHostMemoryAlreadyRegistered"):
        hip.HostRegister(host[1:], 4, 0)
    hip.MemcpyAsync(host, source, 16, DEFAULT_KIND, stream)
    hip.HostUnregister(host)
    assert host.tolist() == [1, 2, 3, 4]
    assert memory_type(host) == b""
