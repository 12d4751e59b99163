"""Random LLVM IR gives the same bits on each GPU as on the host. `RANDOM_BATCHES=20` tries more."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from simulator import clang, targets
from simulator.random_ir import BITS, FLOATS, INPUTS, SLOT, Expression

BATCHES, BATCH = int(os.environ.get("RANDOM_BATCHES", "1")), 60
# The last wave of each workgroup is partly empty.
GROUPS, GROUP = 24, 80
ITEMS = GROUPS * GROUP
DTYPES = dict(zip(BITS, ["i1", "i2", "i4", "i8", "f2", ml_dtypes.bfloat16, "f4", "f8"], strict=True))
PARAMETERS = "ptr addrspace(1) noalias %out, ptr addrspace(1) noalias readonly %in"

GPU_ENTRY = """
define amdgpu_kernel void @e{seed}({parameters}) {{
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %local = call i32 @llvm.amdgcn.workitem.id.x()
  call void @body{seed}(ptr addrspace(1) %out, ptr addrspace(1) %in, i32 %group, i32 %local)
  ret void
}}"""

HOST_ENTRY = """
define void @e{seed}({parameters}) {{
start:
  br label %loop
loop:
  %item = phi i32 [0, %start], [%next, %loop]
  %group = udiv i32 %item, {group}
  %local = urem i32 %item, {group}
  call void @body{seed}(ptr addrspace(1) %out, ptr addrspace(1) %in, i32 %group, i32 %local)
  %next = add i32 %item, 1
  %more = icmp ult i32 %next, {items}
  br i1 %more, label %loop, label %end
end:
  ret void
}}"""

# What the host's C library may lack.
HOST_SUPPORT = """
__bf16 __truncsfbf2(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x);
  return __builtin_bit_cast(__bf16, (short)((x != x ? bits | 1 << 22 : bits + 0x7fff + (bits >> 16 & 1)) >> 16));
}"""


def body(seed):
    expression = Expression(seed)
    lines = [f"%first = mul i32 %group, {GROUP}", "%own = add i32 %first, %local", "%shared = add i32 %group, 0"]
    for row, element in enumerate(BITS):
        for whose in ("own", "shared"):
            place = f"[{ITEMS} x [{INPUTS * SLOT} x i8]], ptr addrspace(1) %in, i32 {row}, i32 %{whose}"
            lines.append(f"%in.{element}.{whose} = getelementptr {place}")
    lines += [*expression.lines, f"%slot = getelementptr [{SLOT} x i8], ptr addrspace(1) %out, i32 %own"]
    lines += [f"store {expression.type} {expression.value}, ptr addrspace(1) %slot, align 16", "ret void", "}"]
    return "\n".join(
        [f"define internal void @body{seed}({PARAMETERS}, i32 %group, i32 %local) alwaysinline {{", *lines]
    )


def build(batch, entry, folder, *flags):
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    entries = (entry.format(seed=seed, parameters=PARAMETERS, group=GROUP, items=ITEMS) for seed in seeds)
    source, output = Path(folder, "programs.ll"), Path(folder, "programs.so")
    source.write_text("\n".join([*map(body, seeds), *entries]))
    subprocess.run([clang.tool("clang"), "-w", source, *flags, "-o", output], check=True)
    return output


@functools.cache
def inputs():
    """For each element type, a mixture of random bits, small numbers and the ends of its range."""
    chance, rows = np.random.default_rng(0), []
    for element, dtype in DTYPES.items():
        values = chance.integers(0, 256, ITEMS * INPUTS * SLOT, np.uint8).view(dtype)
        if element in FLOATS:
            limits = ml_dtypes.finfo(dtype)
            special = [0, 0.5, 1, 2.5, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
            special = [sign * float(value) for value in special for sign in (1, -1)]
            with np.errstate(invalid="ignore"):
                values[np.isnan(values)] = np.nan
        else:
            special = [0, 1, -1, np.iinfo(dtype).min, np.iinfo(dtype).max]
        count = values.size
        kinds = np.stack(
            [values, chance.normal(0, 20, count).astype(dtype), chance.choice(np.array(special, dtype), count)]
        )
        rows.append(kinds[chance.choice([0, 0, 1, 1, 2], count), np.arange(count)].view(np.uint8))
    return np.stack(rows)


@functools.lru_cache(1)
def host_results(batch):
    with tempfile.TemporaryDirectory() as folder:
        (support := Path(folder, "support.c")).write_text(HOST_SUPPORT)
        library = ctypes.CDLL(build(batch, HOST_ENTRY, folder, support, "-O1", "-shared", "-fPIC", "-lm"))
    results = {seed: np.zeros((ITEMS, SLOT), np.uint8) for seed in range(batch * BATCH, (batch + 1) * BATCH)}
    for seed, out in results.items():
        library[f"e{seed}"](out.ctypes, inputs().ctypes)
    return results


def difference(seed, expected, actual):
    expression = Expression(seed)
    element, count = expression.type
    expected, actual = (array.view(DTYPES[element])[:, :count] for array in (expected, actual))
    wrong = (expected != actual) | (np.signbit(expected) != np.signbit(actual))
    for item in np.flatnonzero((wrong & ~(np.isnan(expected) & np.isnan(actual))).any(1))[:1]:
        yield "\n  ".join([f"work-item {item} gives {actual[item]}, not {expected[item]}:", *expression.lines])


BUILDS = [(target, []) for target in targets.JUDGED]
BUILDS += [("gfx908", ["-O0"]), ("gfx1030", ["-mwavefrontsize64"]), ("gfx1201", ["-mwavefrontsize64"])]
BUILDS += [(target, clang.TRUE16) for target in ("gfx1100", "gfx1201")]


@pytest.mark.parametrize(("target", "flags"), BUILDS, ids=["".join([target, *flags[-1:]]) for target, flags in BUILDS])
@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_expressions(gpu, target, flags, batch, tmp_path):
    code = build(
        batch, GPU_ENTRY, tmp_path, "-O2", "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", *flags
    )
    module, values, differences = gpu.get("ModuleLoadData", code.read_bytes()), gpu.upload(inputs()), []
    for seed, expected in host_results(batch).items():
        out = gpu.upload(np.zeros_like(expected))
        gpu.launch(gpu.get("ModuleGetFunction", module, f"e{seed}".encode()), GROUPS, GROUP, out, values)
        differences += difference(seed, expected, gpu.download(out, expected.shape, np.uint8))
        gpu.Free(out)
    gpu.Free(values)
    gpu.ModuleUnload(module)
    assert not differences, "\n".join(differences)
