"""A program with `<<<...>>>` launches, linked to the simulator in place of libamdhip64."""

import subprocess

import pytest
from simulator import clang

from pjrt_rocm import simulator


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hip")
    compiler, object_file, program = clang.tool("clang++"), folder / "program.o", folder / "program"
    options = ["-O2", "-nogpuinc", "-nogpulib", "-fhip-new-launch-api", "--offload-arch=gfx1100,gfx942"]
    subprocess.run([compiler, *options, "-c", clang.KERNELS / "program.hip", "-o", object_file], check=True)
    subprocess.run([compiler, object_file, simulator.library_path(), "-o", program], check=True)
    return program


def test_a_hip_program_runs_on_each_device_that_it_has_code_for(program):
    output = subprocess.check_output(program, env={"PJRT_ROCM_SIMULATE": "gfx942,gfx906,gfx1100"}, text=True)
    assert output.splitlines() == ["30 20 10 64 hipSuccess", "1 2 3 0 hipErrorNoBinaryForGpu", "36 24 12 32 hipSuccess"]


def test_only_a_kernel_has_attributes_and_only_valid_ones_are_set(program):
    output = subprocess.check_output([program, "attributes"], env={"PJRT_ROCM_SIMULATE": "gfx942"}, text=True)
    assert output.splitlines() == ["hipSuccess"] * 2 + ["hipErrorInvalidValue"] * 3 + ["hipErrorInvalidSymbol"]
