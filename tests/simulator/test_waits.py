"""Waits for loads and for stores to LDS, planted too weak and just strong enough."""

import harness
import jax
import numpy as np
import pytest
from simulator import clang
from simulator.assembly import assemble
from simulator.hip import Hip, HipError

FIRST, SECOND = (f"global_load_dword {register}, v10, s[20:21]" for register in ("v11", "v12"))
STORE = "global_store_dword v10, v13, s[20:21]"
LDS, SCALAR = "ds_read_b32 v11, v10; ds_read_b32 v12, v10", "s_load_dword s24, s[20:21], 0"
USE = "v_mov_b32 v14, v11"
LOOP = f"s_mov_b32 s25, 2; 1:; WAIT; {USE}; {FIRST}; s_sub_u32 s25, s25, 1; s_cmp_lg_u32 s25, 0; s_cbranch_scc1 1b"
SKIP = f"{FIRST}; s_cmp_eq_u32 0, 0; s_cbranch_scc1 1f; {SECOND}; 1:; WAIT; {USE}"

# A target, code whose last `v_mov` needs a wait, one that is too weak, and the weakest that is enough.
CASES = {
    "a load": ("gfx906", f"{FIRST}; WAIT; {USE}", "s_waitcnt lgkmcnt(0)", "s_waitcnt vmcnt(0)"),
    "a write": ("gfx906", f"{FIRST}; WAIT; v_mov_b32 v11, 0", "s_nop 0", "s_waitcnt vmcnt(0)"),
    "loads in order": ("gfx942", f"{FIRST}; {SECOND}; WAIT; {USE}", "s_waitcnt vmcnt(2)", "s_waitcnt vmcnt(1)"),
    "a store on gfx9": ("gfx942", f"{FIRST}; {STORE}; WAIT; {USE}", "s_waitcnt vmcnt(2)", "s_waitcnt vmcnt(1)"),
    "a store on RDNA": ("gfx1030", f"{FIRST}; {STORE}; WAIT; {USE}", "s_waitcnt vmcnt(1)", "s_waitcnt_vmcnt null, 0"),
    "LDS": ("gfx1100", f"{LDS}; WAIT; {USE}", "s_waitcnt lgkmcnt(2)", "s_waitcnt lgkmcnt(1)"),
    "scalar loads in any order": (
        "gfx906",
        f"{SCALAR}; s_load_dword s25, s[20:21], 0; WAIT; v_mov_b32 v14, s24",
        "s_waitcnt lgkmcnt(1)",
        "s_waitcnt lgkmcnt(0)",
    ),
    "an atomic": (
        "gfx906",
        f"global_atomic_add v11, v10, v12, s[20:21] glc; WAIT; {USE}",
        "s_nop 0",
        "s_waitcnt vmcnt(0)",
    ),
    "a load on gfx12": ("gfx1201", f"{FIRST}; {SECOND}; WAIT; {USE}", "s_wait_loadcnt 2", "s_wait_loadcnt_dscnt 0x13f"),
    "LDS on gfx12": ("gfx1201", f"{LDS}; WAIT; {USE}", "s_wait_kmcnt 0", "s_wait_dscnt 1"),
    "a scalar on gfx12": ("gfx1201", f"{SCALAR}; WAIT; v_mov_b32 v14, s24", "s_wait_dscnt 0", "s_wait_kmcnt 0"),
    "the turn before": ("gfx906", LOOP, "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)"),
    "a skipped load": ("gfx906", SKIP, "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)"),
}


def run(gpu, target, code):
    return assemble(gpu, target, code, lds=4)(0, memory=np.full(1, 7, np.int32))


@pytest.mark.parametrize(("target", "code", "weak", "enough"), CASES.values(), ids=CASES)
def test_a_register_is_used_only_after_its_load_was_waited_for(gpu, target, code, weak, enough):
    run(gpu, target, code.replace("WAIT", enough))
    with pytest.raises(HipError, match=r"missing wait in kernel `probe`, instruction `v_mov_b32.*`(global|ds|s)_"):
        run(gpu, target, code.replace("WAIT", weak))


@pytest.mark.parametrize(
    ("target", "whole", "half"),
    [
        ("gfx900", "global_load_ushort v11, v10, s[20:21]", "global_load_short_d16_hi v11, v10, s[20:21]"),
        ("gfx1030", "global_load_ubyte v11, v10, s[20:21]", "global_load_sbyte_d16 v11, v10, s[20:21]"),
        ("gfx1100", "ds_read_u16 v11, v10", "ds_read_u16_d16_hi v11, v10"),
    ],
)
def test_a_load_of_half_a_register_may_follow_another_load_that_ends_first(gpu, target, whole, half):
    run(gpu, target, f"{whole}; {half}")
    other_unit = FIRST if half.startswith("ds_") else "ds_read_b32 v11, v10"
    with pytest.raises(HipError, match=r"missing wait.*instruction `\w+_d16"):
        run(gpu, target, f"{other_unit}; {half}")


@harness.on("gfx900", "gfx1010", "gfx1030")
def test_our_loads_of_half_a_register_need_no_wait(device):
    x = np.arange(260 * 260).astype(np.int8).reshape(260, 260)
    harness.check(lambda x, i: jax.lax.dynamic_slice(x, (1, i), (259, 130)), x, 3, device=device)


WRITE, READ, SPLIT_BARRIER = "ds_write_b32 v10, v11", "ds_read_b32 v12, v10", "s_barrier_signal -1; s_barrier_wait -1"

BEFORE_BARRIERS = {
    "a store": ("gfx942", f"{WRITE}; WAIT; s_barrier", "s_waitcnt vmcnt(0)", "s_waitcnt lgkmcnt(0)"),
    "an atomic": ("gfx90a", "ds_add_u32 v10, v11; WAIT; s_barrier", "s_nop 0", "s_waitcnt lgkmcnt(0)"),
    "but no load": ("gfx1100", f"{WRITE}; {READ}; WAIT; s_barrier", "s_waitcnt lgkmcnt(2)", "s_waitcnt lgkmcnt(1)"),
    "on gfx12": ("gfx1201", f"{WRITE}; WAIT; {SPLIT_BARRIER}", "s_wait_storecnt 0", "s_wait_dscnt 0"),
}


@pytest.mark.parametrize(("target", "code", "weak", "enough"), BEFORE_BARRIERS.values(), ids=BEFORE_BARRIERS)
def test_a_barrier_is_reached_only_after_stores_to_lds_were_waited_for(gpu, target, code, weak, enough):
    run(gpu, target, code.replace("WAIT", enough))
    with pytest.raises(HipError, match=r"missing wait in kernel `probe`, instruction `s_barrier.*`ds_.*written to LDS"):
        run(gpu, target, code.replace("WAIT", weak))


# s[24:27] describes the memory as a buffer.
BUFFER = "s_mov_b64 s[24:25], s[20:21]; s_mov_b32 s26, 4; s_mov_b32 s27, 0x30020000"


@pytest.mark.parametrize(
    ("target", "load"),
    [
        ("gfx942", "global_load_lds_dword v10, s[20:21]"),
        ("gfx950", "buffer_load_dword v10, s[24:27], 0 offen lds"),
        ("gfx1030", "global_load_dword v10, s[20:21] lds"),
    ],
)
def test_lds_is_read_only_after_the_load_into_it_was_waited_for(gpu, target, load):
    def read(wait, offset):
        loads = f"s_mov_b32 m0, 0; {load}; s_mov_b32 m0, 256; {load}; {FIRST}"
        code = f"{BUFFER}; {loads}; s_waitcnt vmcnt({wait}); {READ} offset:{offset}"
        return assemble(gpu, target, code, lds=512)(0, memory=np.full(1, 7, np.int32))[2]

    for wait, offset in [(2, 0), (1, 256)]:
        assert (read(wait, offset) == 7).all()
        with pytest.raises(HipError, match=r"missing wait.*`ds_read.*follows a load into LDS by wave 0 without a wait"):
            read(wait + 1, offset)


HAND_OVER = """
    #include "ids.h"
    #define WAIT_IF(condition) if (condition) __asm__ volatile("s_waitcnt vmcnt(0)" : : : "memory")
    kernel void hand_over(global int *words, int loader, int is_early) {
      int loads = __builtin_amdgcn_readfirstlane(LOCAL_ID(x) / 64) == loader, lane = LOCAL_ID(x) % 64, word;
      if (loads) __asm__ volatile("s_mov_b32 m0, 0\\n global_load_lds_dword %0, off" : : "v"(words + lane) : "memory");
      WAIT_IF(is_early);
      __builtin_amdgcn_s_barrier();
      WAIT_IF(!is_early);
      __asm__ volatile("ds_read_b32 %0, %1\\n s_waitcnt lgkmcnt(0)" : "=v"(word) : "v"(4 * lane) : "memory");
      if (!loads) words[64 + lane] = word;
    }
"""


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize("loader", [0, 1])
def test_another_wave_reads_a_load_into_lds_only_after_its_wait_and_then_a_barrier(gpu, target, loader):
    code, words = clang.compile_source(HAND_OVER, target), np.arange(128, dtype=np.int32)
    gpu.run(code, "hand_over", 1, 128, words, np.int32(loader), np.int32(1), lds=256)
    assert words.tolist() == list(range(64)) * 2
    with pytest.raises(HipError, match=f"missing wait.*by wave {loader} without its wait and then a barrier"):
        gpu.run(code, "hand_over", 1, 128, words, np.int32(loader), np.int32(0), lds=256)


def test_waits_are_not_checked_with_the_sanitizer_off():
    assert (run(Hip().start("gfx906", PJRT_ROCM_SANITIZE="0"), "gfx906", f"{FIRST}; {USE}")[4] == 7).all()
