"""What compiled C seldom reaches, against values worked out from AMD's descriptions of the instruction sets."""

import ml_dtypes
import numpy as np
import pytest
from simulator import targets
from simulator.assembly import assemble, words
from simulator.hip import HipError

LANE = np.arange(64, dtype=np.uint32)
KEPT = 999


def halves(low, high):
    return int(np.array([low, high], np.float16).view(np.uint32)[0])


# A target, its code, what v10 and the following registers hold before, and what they hold after.
VALUES = [
    ("gfx906", "v_add_u16 v10, v10, v11", [0x1234FFFF, 2], [1]),
    ("gfx906", "v_mad_u16 v10, v10, v11, v11", [0x12340003, 2], [0x12340008]),
    ("gfx1030", "v_add_nc_u16 v10, v10, v11", [0x1234FFFF, 2], [0x12340001]),
    ("gfx1100", "v_mov_b16 v10.h, v11.l; v_mov_b16 v11.l, v11.h", [0x11112222, 0x33334444], [0x44442222, 0x33333333]),
    ("gfx1201", "v_swap_b16 v10.h, v11.l", [0x11112222, 0x33334444], [0x44442222, 0x33331111]),
    ("gfx906", "v_swap_b32 v10, v11", [1, 2], [2, 1]),
    ("gfx1100", "v_dual_mov_b32 v10, v11 :: v_dual_add_nc_u32 v11, v10, v12", [1, 2, 40], [2, 41]),
    (
        "gfx906",
        "v_pk_add_f16 v10, v10, v11 op_sel:[1,0] op_sel_hi:[0,1] neg_hi:[0,1]",
        [halves(1, 2), halves(8, 16)],
        [halves(10, -15)],
    ),
    ("gfx942", "v_pk_mov_b32 v[10:11], v[10:11], v[10:11] op_sel:[1,0]", [1, 2], [2, 1]),
    ("gfx906", "v_pk_sub_i16 v10, v10, v11 clamp", [0x80000005, 0x00010007], [0x8000FFFE]),
    (
        "gfx906",
        "v_fma_mixhi_f16 v10, -v10, v11, 1.0 op_sel:[1,0,0] op_sel_hi:[1,0,0]",
        [halves(7, 2), 4.0],
        [halves(7, -7)],
    ),
    ("gfx906", "v_fma_f16 v10, v10, v11, v12", [0x3C01, 0x3E00, 0x8001], [0x3E01]),
    (
        "gfx906",
        "v_add_u32_sdwa v10, sext(v10), v11 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:BYTE_3",
        [0xF0000000, 1],
        [0xFFFFF100],
    ),
    ("gfx906", "v_add_f32 v10, v10, v11 clamp; v_mul_f32 v11, v12, v11 clamp", [0.75, 0.5, np.nan], [1.0, 0.0]),
    ("gfx906", "v_max_f32 v10, v10, v11; v_max_f32 v11, v12, v11", [0x7F800001, 1.0, np.nan], [0x7FC00001, 1.0]),
    ("gfx1201", "v_max_num_f32 v10, v10, v11; v_maximum_f32 v11, v12, v11", [0x7F800001, 1.0, np.nan], [1.0, np.nan]),
    ("gfx906", "v_min_f32 v10, v10, v11; v_med3_f32 v11, v12, v13, 1.0", [0.0, -0.0, 5.0, 3.0], [-0.0, 3.0]),
    ("gfx906", "v_rcp_f32 v10, v10; v_mad_f32 v11, v11, 1.0, 0; v_fma_f32 v12, v12, 1.0, 0", [1, 1, 1], [np.inf, 0, 1]),
    ("gfx1030", "s_denorm_mode 12; v_mul_f32 v10, 1.0, v10; s_denorm_mode 15; v_mul_f32 v11, 1.0, v11", [5, 5], [0, 5]),
    (
        "gfx906",
        "v_sin_f32 v10, v10; v_cos_f32 v11, v11; v_exp_f32 v12, v12; v_log_f32 v13, v13",
        [1.75, 0.5, -3.0, 32.0],
        [-1.0, -1.0, 0.125, 5.0],
    ),
    (
        "gfx906",
        "v_cvt_i32_f32 v10, v10; v_cvt_u32_f32 v11, v11; v_cvt_i32_f32 v12, v12",
        [3e9, -1.0, np.nan],
        [2**31 - 1, 0, 0],
    ),
    ("gfx906", "v_cvt_pkrtz_f16_f32 v10, v10, v11", [1e6, -1.9999], [0xBFFF7BFF]),
    (
        "gfx906",
        "v_perm_b32 v10, v10, v11, v12; v_perm_b32 v11, v10, v11, v13",
        [0x44332211, 0x88776655, 0x0C0D0407, 0x0B0A0900],
        [0x00FF1144, 0x0000FF55],
    ),
    (
        "gfx906",
        "v_dot4_i32_i8 v10, v10, v11, v12; v_dot2_f32_f16 v13, v13, v13, 1.0",
        [0x01FF0203, 0x04050607, 100, halves(2, 3)],
        [132, 0x04050607, 100, 14.0],
    ),
    ("gfx1100", "v_dot4_i32_iu8 v10, v10, v11, 0 neg_lo:[1,0,0]", [0xFF, 0xFF], [-255]),
    ("gfx950", "v_bitop3_b32 v10, v10, v11, v12 bitop3:0x9c", [0xF0, 0xCC, 0xAA], [0x9C]),
    ("gfx950", "v_cvt_scalef32_pk_fp8_f32 v10, v11, v12, 2.0 op_sel:[0,0,0,1]", [0x1234, 2.0, -4.0], [0xC0381234]),
    ("gfx950", "v_cvt_scalef32_pk_f16_fp4 v10, v10, 4.0 op_sel:[1,0,0]", [0xF100], [halves(2, -24)]),
    ("gfx906", "s_set_gpr_idx_on 2, gpr_idx(DST); v_mov_b32 v10, v11; s_set_gpr_idx_off", [1, 2, 3], [1, 2, 2]),
    ("gfx1100", "s_mov_b32 m0, 2; v_movrels_b32 v10, v11", [1, 2, 3, 4], [4]),
    ("gfx1151", "s_mov_b32 s24, 0x40400000; s_fmamk_f32 s24, s24, 0x40a00000, 1.0; v_mov_b32 v10, s24", [], [16.0]),
    (
        "gfx906",
        "s_mov_b32 s24, 0xf00; s_bfe_i32 s24, s24, 0x60006; s_addk_i32 s24, 0xfffe; v_mov_b32 v10, s24",
        [],
        [-6],
    ),
]


@pytest.mark.parametrize(("target", "code", "before", "after"), VALUES, ids=[case[1].split()[0] for case in VALUES])
def test_values(gpu, target, code, before, after):
    actual = assemble(gpu, target, code)(*before)[: len(after), -1]
    assert list(map(hex, actual)) == [hex(words(value, 1)[0, 0]) for value in after]


def dpp(control):
    return f"v_mov_b32_dpp v10, v11 {control}"


# v11 holds each lane's number, v12 four times the next lane's, and v10 KEPT.
SHUFFLES = [
    ("gfx906", dpp("quad_perm:[1,1,3,0]"), LANE & ~np.uint32(3) | np.array([1, 1, 3, 0])[LANE % 4]),
    ("gfx906", dpp("row_shr:3"), np.where(LANE % 16 < 3, KEPT, LANE - 3)),
    ("gfx906", dpp("row_shl:2 bound_ctrl:1"), np.where(LANE % 16 > 13, 0, LANE + 2)),
    ("gfx906", dpp("row_ror:1 bank_mask:0x1"), np.where(LANE % 16 < 4, LANE // 16 * 16 + (LANE - 1) % 16, KEPT)),
    ("gfx906", dpp("row_bcast:15 row_mask:0xa"), np.repeat([KEPT, 15, KEPT, 47], 16)),
    ("gfx906", dpp("row_bcast:31 row_mask:0xc"), np.repeat([KEPT, 31], 32)),
    ("gfx906", dpp("wave_shr:1"), np.where(LANE == 0, KEPT, LANE - 1)),
    (
        "gfx906",
        "s_mov_b32 exec_lo, -2;" + dpp("row_shr:1") + "; s_mov_b32 exec_lo, -1",
        np.where((LANE % 16 == 0) | (LANE == 1), KEPT, LANE - 1),
    ),
    ("gfx1100", dpp("row_xmask:5"), LANE ^ 5),
    ("gfx1100", dpp("dpp8:[7,6,5,4,3,2,1,0]"), LANE ^ 7),
    ("gfx1100", "s_mov_b32 s24, 0x01234567; v_permlanex16_b32 v10, v11, s24, 0x89abcdef", LANE ^ 16 ^ 7),
    ("gfx950", "v_permlane32_swap_b32 v10, v11", np.where(LANE < 32, KEPT, LANE - 32)),
    ("gfx906", "ds_swizzle_b32 v10, v11 offset:swizzle(REVERSE,8)", LANE ^ 7),
    ("gfx906", "ds_bpermute_b32 v10, v12, v11 offset:4", (LANE + 2) % 64),
    ("gfx906", "ds_permute_b32 v10, v12, v11", (LANE - 1) % 64),
    ("gfx906", "v_mbcnt_lo_u32_b32 v10, -1, 5; v_mbcnt_hi_u32_b32 v10, -1, v10", LANE + 5),
]


@pytest.mark.parametrize(("target", "code", "expected"), SHUFFLES, ids=[case[1] for case in SHUFFLES])
def test_shuffles(gpu, target, code, expected):
    lanes = LANE[: targets.wave_size(target)]
    np.testing.assert_array_equal(assemble(gpu, target, code)(KEPT, lanes, 4 * lanes + 4)[0], expected[lanes])


@pytest.mark.parametrize(
    ("target", "name", "dtype"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx1201", "bf8", ml_dtypes.float8_e5m2),
    ],
)
def test_eight_bit_floats_round_as_ml_dtypes_does(gpu, target, name, dtype):
    run = assemble(gpu, target, f"v_cvt_pk_{name}_f32 v10, v10, v10; v_cvt_f32_{name} v11, v10")
    # Every number of five significant bits from below the smallest to above the largest: the ties are among them.
    values = np.ldexp(np.arange(16, 32)[:, None] * [[1, -1] * 20], np.arange(-24, 16)).astype(np.float32)
    for part in values.reshape(-1, targets.wave_size(target)):
        np.testing.assert_array_equal(run(part)[1].view(np.float32), part.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_each_word_of_a_buffer_access_is_checked(gpu, target):
    flags = "0x20000" if target == "gfx942" else "0x31004000"
    code = f"""s_mov_b64 s[24:25], s[20:21]; s_mov_b32 s26, 24; s_mov_b32 s27, {flags}
        buffer_load_dwordx4 v[12:15], v10, s[24:27], 0 offen; s_waitcnt 0
        buffer_store_dwordx4 v[10:13], v10, s[24:27], 0 offen"""
    memory = np.arange(100, 108, dtype=np.uint32)
    loaded = assemble(gpu, target, code)(16 * LANE[: targets.wave_size(target)], 7, KEPT, KEPT, KEPT, memory=memory)
    assert loaded[2:6, :3].T.tolist() == [[100, 101, 102, 103], [104, 105, 0, 0], [0, 0, 0, 0]]
    assert memory.tolist() == [0, 7, 100, 101, 16, 7, 106, 107]


@pytest.mark.parametrize("target", ["gfx950"])
def test_loads_straight_into_lds(gpu, target):
    code = "s_mov_b32 m0, 16; global_load_lds_dwordx4 v10, s[20:21]; s_waitcnt 0; ds_read_b32 v12, v11 offset:20"
    memory = np.arange(256, dtype=np.uint32)
    loaded = assemble(gpu, target, code, lds=2048)(16 * LANE[::-1], 16 * LANE, memory=memory)
    np.testing.assert_array_equal(loaded[2], 4 * LANE[::-1] + 1)


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize(
    ("instruction", "stride", "conflicts"),
    [
        ("ds_read_b32 v11, v10", 4, 0),
        ("ds_read_b32 v11, v10", 0, 0),
        ("ds_read_b32 v11, v10", 8, 2),
        ("ds_read_b32 v11, v10", 128, 62),
        ("ds_read_b32 v11, v10", 132, 0),
        ("ds_read_b128 v[12:15], v10", 16, 0),
        ("ds_write_b128 v10, v[12:15]", 64, 24),
    ],
)
def test_bank_conflicts(gpu, target, instruction, stride, conflicts):
    device = gpu.get("GetDevice")
    before = gpu.profile(device)["lds_bank_conflicts"]
    assemble(gpu, target, instruction, lds=16384)(stride * LANE)
    assert gpu.profile(device)["lds_bank_conflicts"] - before == conflicts


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize(
    ("offsets", "sectors"),
    [(4 * LANE, 8), (4 * LANE + 2, 9), (4 * LANE[::-1], 8), (LANE % 3 * 64 + 30, 6), (0 * LANE, 1)],
)
def test_traffic_is_the_distinct_sectors(gpu, target, offsets, sectors):
    def bytes_read(code):
        before = gpu.counters(gpu.get("GetDevice"))["global_bytes_read"]
        assemble(gpu, target, code)(offsets, memory=np.zeros(512, np.uint8))
        return gpu.counters(gpu.get("GetDevice"))["global_bytes_read"] - before

    assert bytes_read("global_load_dword v11, v10, s[20:21]") - bytes_read("s_nop 0") == 32 * sectors


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("v_cubeid_f32 v10, v11, v12, v13", "unsupported instruction `v_cubeid_f32 v10, v11, v12, v13`"),
        ("global_atomic_add v10, v11, s[20:21] offset:2", "not aligned"),
        ("s_load_dword s24, s[20:21], 2", "misaligned"),
        ("s_load_dword s24, s[20:21], 16", "out-of-bounds.*offset 16 of the 16 bytes"),
        ("s_setpc_b64 s[20:21]", "there is no code at"),
    ],
)
def test_refusals(gpu, target, code, message):
    with pytest.raises(HipError, match=message):
        assemble(gpu, target, code)(memory=np.zeros(16, np.uint8))
