"""Counts the instructions in the main loops of GEMM and attention, beside Triton's for the same tile and target."""

import math
import re
import sys
from typing import Any

import compiled
import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIDE = 4096
HEAD = 128
MATRIX_INSTRUCTION = re.compile(r"v_(?:mfma|wmma)_f32_(\d+)x(\d+)x(\d+)")
# The multiply-adds of one matrix operation. The compilers are free to choose instructions of other sizes.
OPERATION = 16 * 16 * 16


@triton.jit
def matmul(a, b, c, SIDE: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    left, right = a + rows * SIDE + tl.arange(0, K)[None, :], b + tl.arange(0, K)[:, None] * SIDE + columns
    total = tl.zeros((M, N), tl.float32)
    for _ in range(SIDE // K):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left, right = left + K, right + K * SIDE
    tl.store(c + rows * SIDE + columns, total.to(tl.bfloat16))


@triton.jit
def attention(q, k, v, out, SIDE: tl.constexpr, M: tl.constexpr, N: tl.constexpr, HEAD: tl.constexpr):  # type: ignore[no-untyped-def]
    features, keys, start = tl.arange(0, HEAD), tl.arange(0, N), tl.program_id(1) * SIDE * HEAD
    own = start + (tl.program_id(0) * M + tl.arange(0, M)[:, None]) * HEAD + features[None, :]
    queries, total = tl.load(q + own), tl.zeros((M, HEAD), tl.float32)
    greatest, mass = tl.full((M,), float("-inf"), tl.float32), tl.zeros((M,), tl.float32)
    left = k + start + keys[None, :] * HEAD + features[:, None]
    right = v + start + keys[:, None] * HEAD + features[None, :]
    for _ in range(SIDE // N):
        scores = tl.dot(queries, tl.load(left)) * (1.4426950408889634 / HEAD**0.5)
        higher = tl.maximum(greatest, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(greatest - higher)
        greatest, mass = higher, mass * shrink + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.bfloat16), tl.load(right), total * shrink[:, None])
        left, right = left + N * HEAD, right + N * HEAD
    tl.store(out + own, (total / mass[:, None]).to(tl.bfloat16))


def overhead(assembly: str) -> float:
    """The other instructions for each matrix operation, in the innermost loop that multiplies."""
    lines = [line.split(";")[0].strip() for line in assembly.splitlines()]
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    branches = [(number, line) for number, line in enumerate(lines) if line.startswith(("s_cbranch", "s_branch"))]
    loops = {}
    for end, branch in branches:
        start = labels.get(branch.split()[-1], end)
        body = [line for line in lines[start : end + 1] if re.match(r"[a-z]\w+( |$)", line)]
        sizes = [math.prod(map(int, match.groups())) for match in map(MATRIX_INSTRUCTION.match, body) if match]
        if sizes:
            loops[start, end] = sum(sizes), len(body) - len(sizes)
    products, others = loops[min(loops, key=lambda loop: loop[1] - loop[0])]
    return others * OPERATION / products


def triton_overhead(kernel: Any, constants: dict[str, int], target: GPUTarget, waves: int) -> float:
    """The least that Triton needs, over its choices of instruction, with aligned pointers and buffer instructions."""
    pointers = [name for name in kernel.arg_names if name not in constants]
    signature = dict.fromkeys(pointers, "*bf16") | dict.fromkeys(constants, "constexpr")
    attributes = {(number,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for number in range(len(pointers))}
    source, overheads = ASTSource(kernel, signature, constants, attributes), []
    for size in (16, 32) if target.warp_size == 64 else (0,):
        options = {"num_warps": waves, "matrix_instr_nonkdim": size}
        overheads.append(overhead(triton.compile(source, target=target, options=options).asm["amdgcn"]))
    return min(overheads)


def is_no_worse(program: bytes, kernel: Any, constants: dict[str, int]) -> bool:
    verdicts = []
    for report in compiled.inspect(program, compiled.TARGETS):
        if not MATRIX_INSTRUCTION.search(report["assembly"]):
            continue
        (ours,), name = report["kernels"], report["target"]
        waves = ours["workgroup_size"] // ours["wave_size"]
        (tile,) = re.findall(r"tile=([\dx]+)", compiled.fusions(program, name))
        # Triton's sides are powers of two.
        sides = dict(zip("MNK", (triton.next_power_of_2(int(side)) for side in tile.split("x")), strict=False))
        theirs = triton_overhead(kernel, constants | sides, GPUTarget("hip", name, ours["wave_size"]), waves)
        own = overhead(report["assembly"])
        print(f"{kernel.__name__:10} {name:8} {tile:12} {waves:5} {own:6.3f} {theirs:7.3f}", flush=True)
        verdicts.append(own <= theirs)
    return all(verdicts)


def main() -> int:
    factor = jax.ShapeDtypeStruct((SIDE, SIDE), jnp.bfloat16)
    heads = jax.ShapeDtypeStruct((1, SIDE, 32, HEAD), jnp.bfloat16)
    print("other instructions for each 16x16x16 operation\nloop       target   tile         waves   ours  Triton")
    verdicts = [
        is_no_worse(compiled.stablehlo(jnp.dot, (factor, factor)), matmul, {"SIDE": SIDE}),
        is_no_worse(
            compiled.stablehlo(jax.nn.dot_product_attention, [heads] * 3), attention, {"SIDE": SIDE, "HEAD": HEAD}
        ),
    ]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
