"""What Triton and FlashAttention-2 reach on NVIDIA with the rig's own instructions, beside the vendor's libraries."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel

# M, N, K and the warps.
TILES = [(128, 128, 32, 4), (128, 128, 64, 4), (128, 256, 32, 8), (128, 256, 64, 8), (256, 128, 64, 8)]
CONFIGS = [
    triton.Config({"M": m, "N": n, "K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps in TILES
    for stages in (3, 4)
]


@triton.autotune(CONFIGS, ["n"])
@triton.jit
def gemm(a, b, c, n: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):  # type: ignore[no-untyped-def]
    row, column = tl.swizzle2d(tl.program_id(0) // (n // N), tl.program_id(0) % (n // N), n // M, n // N, 8)
    i, j, k = row * M + tl.arange(0, M)[:, None], column * N + tl.arange(0, N)[None], tl.arange(0, K)
    total = tl.zeros((M, N), tl.float32)
    for at in range(0, n, K):
        total = tl.dot(tl.load(a + i * n + at + k[None]), tl.load(b + (at + k[:, None]) * n + j), total)
    tl.store(c + i * n + j, total.to(tl.bfloat16))


def milliseconds(call: Callable[[], Any]) -> str:
    return f"{triton.testing.do_bench(call, return_mode='median'):.3f} ms"


def time_product(n: int) -> None:
    a, b, c = (torch.randn(n, n, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    run = functools.partial(gemm[lambda tile: (n // tile["M"] * (n // tile["N"]),)], a, b, c, n)
    assert "wgmma" not in run().asm["ptx"]
    assert (c.float() - a @ b).norm() < 1e-2 * c.float().norm()
    print(f"GEMM {n}: Triton on mma.sync {milliseconds(run)}, cuBLAS {milliseconds(lambda: a @ b)}")


def time_attention(shape: tuple[int, ...], backend: SDPBackend) -> None:
    q, k, v, g = (torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(4))
    forward = functools.partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=True)
    with sdpa_kernel(backend):
        both = milliseconds(lambda: torch.autograd.grad(forward(), (q, k, v), g))
        print(f"causal {shape} {backend.name}: {milliseconds(forward)}, with gradients {both}")


def main() -> None:
    os.environ["DISABLE_MMA_V3"] = "1"
    for n in (4096, 8192):
        time_product(n)
    for shape in ((1, 16, 8192, 128), (4, 16, 2048, 64)):
        for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
            time_attention(shape, backend)


if __name__ == "__main__":
    main()
