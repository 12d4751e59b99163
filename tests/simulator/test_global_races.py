"""Races in device memory, and the ways of sharing it that are none."""

import numpy as np
import pytest
from simulator import clang
from simulator.hip import Hip, HipError

SOURCE = """
    #include "ids.h"

    // Two work-items each do one thing to a word of their choice.
    enum { READ, WRITE, ADD, READ_UNIFORM };
    static void act(global int *words, global int *seen, int action, int index, int value) {
      int zero;
      __asm__("v_mov_b32 %0, 0" : "=v"(zero));
      if (action == READ) *seen = words[index + zero];
      if (action == WRITE) words[index] = value;
      if (action == ADD) __atomic_fetch_add(&words[index], value, __ATOMIC_RELAXED);
      if (action == READ_UNIFORM) *seen = *(constant int *)(long)&words[index];
    }

    kernel void pair(global int *words, global int *seen, int first, int second, int index, int value, int barrier) {
      if (GLOBAL_ID(x) == 0) act(words, seen, first, 0, 1);
      if (barrier) BARRIER();
      if (GLOBAL_ID(x) == 64) act(words, seen + 1, second, index, value);
    }

    kernel void bytes(global char *out, int waves) {
      out[LOCAL_ID(x) * waves + GROUP_ID(x)] = GROUP_ID(x);
    }

    kernel void shift(global int *words, int distance) {
      words[GLOBAL_ID(x)] = words[GLOBAL_ID(x) + distance] + 1;
    }

    kernel void fill(global int *out, int step) {
      for (int i = LOCAL_ID(x); i < 4096; i += 256) out[i] = i + step * GROUP_ID(x);
    }

    // The workgroup that finishes last adds up what all have written.
    kernel void last_adds(global int *parts, global int *finished, global int *total, int count) {
      if (LOCAL_ID(x)) return;
      parts[GROUP_ID(x)] = GROUP_ID(x);
      if (__scoped_atomic_fetch_add(finished, 1, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE) != count - 1) return;
      for (int i = 0; i < count; i++) *total += parts[i];
    }

    kernel void hand_over(global int *words, global int *out, int waits) {
      words[LOCAL_ID(x)] = LOCAL_ID(x);
      if (waits) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
      __asm__ volatile("" : : : "memory");
      __builtin_amdgcn_s_barrier();
      __asm__ volatile("" : : : "memory");
      out[LOCAL_ID(x)] = words[127 - LOCAL_ID(x)];
    }
"""

READ, WRITE, ADD, READ_UNIFORM = range(4)
NAMES = ["a read", "a write", "an atomic update", "a read"]
RACES = [(READ, WRITE), (WRITE, READ), (WRITE, WRITE), (WRITE, ADD), (ADD, WRITE), (READ, ADD), (ADD, READ)]
RACES += [(WRITE, READ_UNIFORM), (READ_UNIFORM, WRITE)]

on_each_encoding = pytest.mark.parametrize("target", ["gfx906", "gfx942", "gfx1030", "gfx1201"])


@pytest.fixture
def run(gpu, target):
    def run(name, grid, block, *arguments):
        arguments = [np.int32(x) if isinstance(x, int) else x for x in arguments]
        gpu.run(clang.compile_source(SOURCE, target), name, grid, block, *arguments)

    return run


def race(detail=""):
    return pytest.raises(HipError, match=f"device memory race in kernel .*{detail}")


def words(count):
    return np.zeros(count, np.int32)


@on_each_encoding
def test_a_barrier_orders_waves_but_not_workgroups(run):
    for first, second in RACES:
        both = f"lane 0: {NAMES[second]} of 4 bytes at 0x\\w+ follows {NAMES[first]} by"
        with race(f"wave [12], {both} wave 0 with no barrier"):
            run("pair", 1, 128, words(2), words(2), first, second, 0, 2, 0)
        run("pair", 1, 128, words(2), words(2), first, second, 0, 2, 1)
        with race(f"{both} workgroup \\[0, 0, 0\\]"):
            run("pair", 2, 64, words(2), words(2), first, second, 0, 2, 1)


@on_each_encoding
@pytest.mark.parametrize(("grid", "block"), [(1, 128), (2, 64)])
def test_reads_atomics_equal_stores_and_neighbours_do_not_race(run, grid, block):
    for action, index, value, expected in [(READ, 0, 0, [0, 0]), (ADD, 0, 2, [3, 0]), (WRITE, 0, 1, [1, 0])]:
        shared = words(2)
        run("pair", grid, block, shared, words(2), action, action, index, value, 0)
        assert shared.tolist() == expected
    for first, second in RACES:
        run("pair", grid, block, words(2), words(2), first, second, 1, 2, 0)


@on_each_encoding
def test_each_byte_has_its_own_history(run):
    out = np.zeros((64, 7), np.int8)
    run("bytes", 7, 64, out, 7)
    assert (out == np.arange(7)).all()
    with race("a write of 1 bytes"):
        run("bytes", 7, 64, out, 6)


@on_each_encoding
def test_an_update_in_place_may_read_only_its_own_elements(run):
    run("shift", 4, 256, words(1025), 0)
    with race("lane 0: a write of 4 bytes at 0x\\w+ follows a read"):
        run("shift", 4, 256, words(1025), 1)


@pytest.mark.parametrize("target", ["gfx942"])
def test_equal_stores_do_not_race_on_several_host_threads(run):
    out = words(4096)
    run("fill", 500, 256, out, 0)
    assert out.tolist() == list(range(4096))
    with race():
        run("fill", 500, 256, out, 1)


@on_each_encoding
def test_a_workgroup_may_read_what_it_has_acquired(run):
    total = words(1)
    run("last_adds", 9, 64, words(9), words(1), total, 9)
    assert total == sum(range(9))


@pytest.mark.parametrize("target", ["gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_on_rdna_a_barrier_orders_only_the_stores_that_were_waited_for(run, target):
    out = words(128)
    run("hand_over", 1, 128, words(128), out, int(target != "gfx942"))
    assert out.tolist() == list(range(128))[::-1]
    if target != "gfx942":
        with race("did not wait for its stores before the barrier"):
            run("hand_over", 1, 128, words(128), out, 0)


def test_races_are_not_looked_for_with_the_sanitizer_off():
    hip, out = Hip().start("gfx942", PJRT_ROCM_SANITIZE="0"), words(4096)
    hip.run(clang.compile_source(SOURCE, "gfx942"), "fill", 2, 256, out, np.int32(1))
    assert out.tolist() == list(range(1, 4097))
