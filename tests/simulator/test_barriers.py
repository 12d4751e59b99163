"""The barriers that our compiler writes keep their waits in a loop where LLVM drops those of a fence."""

import re
import string
import subprocess

import harness
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from simulator import clang
from simulator.hip import HipError

BARRIER = re.compile(r"fence \S+ release\n.*?fence \S+ acquire", re.DOTALL)
FENCES_ALONE = """
    fence syncscope("workgroup") release
    call void @llvm.amdgcn.s.barrier()
    fence syncscope("workgroup") acquire
"""
IN_LDS = {"pointer": "ptr addrspace(3)", "memory": "@lds"}
IN_DEVICE_MEMORY = {"pointer": "ptr addrspace(1)", "memory": "%words"}


@pytest.fixture
def barriers_of(target, tmp_path, monkeypatch):
    """The text of each distinct barrier in the kernels of a function of one matrix."""

    def barriers_of(function, shape):
        monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
        with jax.default_device(harness.gpu(target)):
            jax.jit(lambda x: function(x)).lower(jax.ShapeDtypeStruct(shape, np.float32)).compile()
        (dump,) = tmp_path.glob("**/*.ll")
        return set(BARRIER.findall(dump.read_text()))

    return barriers_of


@pytest.fixture
def count(gpu, target, tmp_path):
    def count(barrier, memory):
        source = string.Template((clang.KERNELS / "stores_in_a_loop.ll").read_text())
        text = source.substitute(memory, barrier=barrier).encode()
        llc = [clang.tool("llc"), "-O2", f"-mcpu={target}", "-filetype=obj", "-o", tmp_path / "count.o"]
        subprocess.run(llc, input=text, check=True)
        link = [clang.tool("clang"), "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", "count.o"]
        subprocess.run([*link, "-o", "count.hsaco"], cwd=tmp_path, check=True)
        out = np.zeros(256, np.int32)
        gpu.run((tmp_path / "count.hsaco").read_bytes(), "count", 1, 256, out, np.zeros(256, np.int32))
        assert (out == 49).all()

    return count


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_a_barrier_waits_for_lds(barriers_of, count):
    (barrier,) = barriers_of(lambda x: x @ x, (256, 256))
    count(barrier, IN_LDS)
    with pytest.raises(HipError, match=r"missing wait.*`s_barrier.*may not have written to LDS"):
        count(FENCES_ALONE, IN_LDS)


@pytest.mark.parametrize("target", ["gfx1030", "gfx1100", "gfx1201"])
def test_a_barrier_on_rdna_waits_for_stores_where_waves_talk_through_device_memory(barriers_of, count):
    count(max(barriers_of(jnp.linalg.eigh, (200, 200)), key=len), IN_DEVICE_MEMORY)
    with pytest.raises(HipError, match="did not wait for its stores before the barrier"):
        count(FENCES_ALONE, IN_DEVICE_MEMORY)


@pytest.mark.parametrize("target", ["gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_the_barrier_of_a_product_lets_62_loads_from_device_memory_stay_in_flight(barriers_of, target):
    (barrier,) = barriers_of(lambda x: x @ x, (256, 256))
    calls = "\n".join(re.findall(r"call .*", barrier))
    text = f"define amdgpu_kernel void @k() {{\n{calls}\nret void\n}}"
    llc = [clang.tool("llc"), "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}"]
    waits = re.findall(r"s_wait.*", subprocess.check_output(llc, input=text, text=True))
    assert waits == ["s_wait_dscnt 0x0" if target == "gfx1201" else "s_waitcnt vmcnt(62) lgkmcnt(0)"]
