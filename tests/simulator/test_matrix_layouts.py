"""Each matrix instruction, in a product by a compiler that knows the layouts from AMD."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from simulator import problems

FP8, BF8, FP8_FNUZ, BF8_FNUZ = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"

WMMA = {
    "float16": ["v_wmma_f32_16x16x16_f16"],
    "bfloat16": ["v_wmma_f32_16x16x16_bf16"],
    "int8": ["v_wmma_i32_16x16x16_iu8"],
}

CDNA1 = {
    "float32": ["v_mfma_f32_16x16x4f32", "v_mfma_f32_32x32x2f32"],
    "float16": ["v_mfma_f32_16x16x16f16", "v_mfma_f32_32x32x8f16"],
    "bfloat16": ["v_mfma_f32_16x16x8bf16", "v_mfma_f32_32x32x4bf16"],
    "int8": ["v_mfma_i32_16x16x16i8", "v_mfma_i32_32x32x8i8"],
}

# The instructions that are confirmed, by target and by the type of A and B.
CONFIRMED = {
    "gfx908": CDNA1,
    "gfx90a": CDNA1
    | {
        "float64": ["v_mfma_f64_16x16x4f64"],
        "bfloat16": ["v_mfma_f32_16x16x16bf16_1k", "v_mfma_f32_32x32x8bf16_1k"],
    },
    "gfx942": {
        "float64": ["v_mfma_f64_16x16x4_f64"],
        "float32": [
            "v_mfma_f32_16x16x4_f32",
            "v_mfma_f32_32x32x2_f32",
            "v_mfma_f32_16x16x8_xf32",
            "v_mfma_f32_32x32x4_xf32",
        ],
        "float16": ["v_mfma_f32_16x16x16_f16", "v_mfma_f32_32x32x8_f16"],
        "bfloat16": ["v_mfma_f32_16x16x16_bf16", "v_mfma_f32_32x32x8_bf16"],
        "int8": ["v_mfma_i32_16x16x32_i8", "v_mfma_i32_32x32x16_i8"],
        FP8_FNUZ: ["v_mfma_f32_16x16x32_fp8_fp8", "v_mfma_f32_32x32x16_fp8_fp8"],
        BF8_FNUZ: ["v_mfma_f32_16x16x32_bf8_bf8", "v_mfma_f32_32x32x16_bf8_bf8"],
    },
    "gfx950": {
        "float64": ["v_mfma_f64_16x16x4_f64"],
        "float32": ["v_mfma_f32_16x16x4_f32", "v_mfma_f32_32x32x2_f32"],
        "float16": ["v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x32_f16", "v_mfma_f32_32x32x16_f16"],
        "bfloat16": ["v_mfma_f32_16x16x16_bf16", "v_mfma_f32_16x16x32_bf16", "v_mfma_f32_32x32x16_bf16"],
        "int8": ["v_mfma_i32_16x16x32_i8", "v_mfma_i32_16x16x64_i8", "v_mfma_i32_32x32x32_i8"],
        FP8: ["v_mfma_f32_16x16x32_fp8_fp8", "v_mfma_f32_32x32x16_fp8_fp8", "v_mfma_f32_16x16x128_f8f6f4"],
        BF8: ["v_mfma_f32_16x16x32_bf8_bf8", "v_mfma_f32_32x32x16_bf8_bf8", "v_mfma_f32_32x32x64_f8f6f4"],
    },
    "gfx1100": WMMA,
    "gfx1201": WMMA | {FP8: ["v_wmma_f32_16x16x16_fp8_fp8"], BF8: ["v_wmma_f32_16x16x16_bf8_bf8"]},
}

CASES = [(target, dtype, name) for target, types in CONFIRMED.items() for dtype in types for name in types[dtype]]


def matrix_instructions(assembly):
    return set(re.findall(r"\bv_(?:mfma|wmma)_\w+", assembly))


@pytest.mark.parametrize(("target", "dtype", "instruction"), CASES)
def test_a_product_by_triton(triton, gpu, target, dtype, instruction):
    size, depth = map(int, re.search(r"(\d+)x\d+x(\d+)", instruction).groups())
    a, b, c = problems.factors(dtype, 48, 48, 144)
    constants = {"TILE": 32, "DEPTH": max(depth, 16), "PRECISION": "tf32" if "xf32" in instruction else "ieee"}
    before = gpu.counters(gpu.get("GetDevice"))["matrix_instructions"]
    assembly = triton.run(gpu, target, "matmul", (2, 2), [a, b, c, 48, 48, 144], constants, matrix_instr_nonkdim=size)
    assert matrix_instructions(assembly) == {instruction}
    assert gpu.counters(gpu.get("GetDevice"))["matrix_instructions"] - before >= 48 * 48 * 144 / (size * size * depth)
    problems.assert_product(a, b, c)


PACKED_DOTS = {"float16": ("fdot2", "v_dot2c?_f32_f16"), "int8": ("sdot4", "v_dot4c?_i32_i8")}


@pytest.mark.parametrize("target", ["gfx906", "gfx1030"])
@pytest.mark.parametrize("dtype", PACKED_DOTS)
def test_a_product_of_packed_dots_by_triton(triton, gpu, target, dtype):
    a, b, c = problems.factors(dtype, 48, 48, 144)
    constants = {"TILE": 32, "DEPTH": 16, "PRECISION": "ieee"}
    assert re.search(
        PACKED_DOTS[dtype][1], triton.run(gpu, target, "matmul", (2, 2), [a, b, c, 48, 48, 144], constants)
    )
    problems.assert_product(a, b, c)


@pytest.mark.parametrize("target", ["gfx950"])
@pytest.mark.parametrize(
    ("buffers", "copy"), [(True, r"buffer_load_dwordx4 .* lds"), (False, "global_load_lds_dwordx4")]
)
def test_copies_to_lds_and_transposing_reads_by_triton(triton, gpu, target, buffers, copy):
    a, b, c = problems.factors("bfloat16", 144, 208, 272)
    arguments, constants = [a, b, c, 144, 208, 272], {"TILE": 128, "DEPTH": 64, "PRECISION": "ieee"}
    assembly = triton.run(gpu, target, "matmul", (2, 2), arguments, constants, buffers=buffers, num_stages=2)
    assert re.search(copy, assembly)
    assert "ds_read_b64_tr_b16" in assembly
    problems.assert_product(a, b, c)


def test_every_instruction_of_our_compiler_is_among_them():
    def essence(name):
        return re.sub(r"^(amdgcn|v)|[._]", "", re.sub(r"(\.v\d+\w+)+$", "", name)).removesuffix("1k")

    table = Path(__file__).parents[2] / "crates/target/src/matrix.rs"
    emitted = set(map(essence, re.findall(r'"(amdgcn\.[\w.]+)"', table.read_text())))
    assert len(emitted) > 10
    packed = {intrinsic for intrinsic, _ in PACKED_DOTS.values()}
    scaled = essence(scaled_instruction(16))
    assert emitted <= {essence(instruction) for _, _, instruction in CASES} | packed | {scaled}


def scaled_instruction(size):
    return f"v_mfma_scale_f32_{size}x{size}x{2048 // size}_f8f6f4"


def scaled_factor(chance, name):
    """64 x 128 values as bytes and scales, and as numbers."""
    dtype = {"e4m3": FP8, "e5m2": BF8, "e2m1": ml_dtypes.float4_e2m1fn}[name]
    values = (chance.integers(-8, 9, (64, 128)) / 2).astype(dtype)
    stored, scales = values.view(np.uint8), chance.integers(125, 130, (64, 4), np.uint8)
    if name == "e2m1":
        stored = stored[:, ::2] | stored[:, 1::2] << 4
    return stored, scales, values.astype(np.float64) * np.repeat(2 ** (scales - 127.0), 32, axis=1)


@pytest.mark.parametrize("target", ["gfx950"])
@pytest.mark.parametrize(("a", "b", "size"), [("e4m3", "e2m1", 16), ("e2m1", "e5m2", 16), ("e2m1", "e5m2", 32)])
def test_a_scaled_product_of_mixed_formats_by_triton(triton, gpu, target, a, b, size):
    chance, c = np.random.default_rng(0), np.zeros((64, 64), np.float32)
    (*left, left_values), (*right, right_values) = scaled_factor(chance, a), scaled_factor(chance, b)
    arguments, formats = [*left, *right, c], {"A": a, "B": b}
    assembly = triton.run(gpu, target, "scaled_product", 1, arguments, formats, matrix_instr_nonkdim=size)
    assert matrix_instructions(assembly) == {scaled_instruction(size)}
    problems.assert_product(left_values, right_values.T, c)
