"""The plugin on releases of HIP that lack something, or that forgive less."""

import json
import sys

import jax
import numpy as np
import pytest
from harness import ROOT, isolated, run_process
from runtime.work import foreign_stream, wait_until

from pjrt_rocm import simulator

pytestmark = pytest.mark.once

MIB = 1 << 20
HIP_6_2 = {"PJRT_ROCM_SIMULATOR_HIP_VERSION": "6.2"}


@isolated(PJRT_ROCM_SIMULATOR_HIP_VERSION="7.2")
def test_dlpack_gives_hip_only_real_streams():
    x = jax.device_put(np.arange(5)) + 1
    x.__dlpack__(stream=-1)
    x.__dlpack__(stream=foreign_stream())
    for stream in (-2, 7):
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"{stream} is not a HIP stream"):
            x.__dlpack__(stream=stream)
    np.testing.assert_array_equal(x + 1, np.arange(5) + 2)


def test_generic_code_is_skipped_on_a_hip_that_cannot_load_it(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 3), np.float32))
    np.save(tmp_path / "w.npy", np.ones((3, 2), np.float32))

    def command(line, release="6.3", **options):
        arguments = [sys.executable, "-m", "pjrt_rocm", *line.split()]
        return run_process(arguments, cwd=tmp_path, PJRT_ROCM_SIMULATOR_HIP_VERSION=release, **options)

    def runs(file, **options):
        return command(f"run {file} x.npy w.npy", **options).stdout == "f32[2,2] = [4.0, 4.0, 4.0, 4.0]\n"

    program = (ROOT / "examples/affine.mlir").read_text()
    command("compile - --arch gfx11-generic,gfx908 -o bare", stdin=program)
    command("compile - --arch gfx11-generic --with-source -o whole", stdin=program)
    assert runs("bare", simulate="gfx1100", release="6.4")
    assert runs("bare", simulate="gfx1100,gfx908")
    assert runs("whole", simulate="gfx1100")
    refusal = command("run bare x.npy w.npy", simulate="gfx1100", status=1).stderr.splitlines()[-1]
    assert "a generic target needs HIP 6.4, and this is HIP 6.3" in refusal


def test_doctor_says_that_an_old_hip_may_not_know_the_gpu():
    doctor = [sys.executable, "-m", "pjrt_rocm", "doctor", "--json"]
    report = json.loads(run_process(doctor, simulate="gfx950", PJRT_ROCM_SIMULATOR_HIP_VERSION="6.3", status=1).stdout)
    assert (report["hip"]["version"], report["devices"]) == ("6.3", [])
    assert "gfx950" in report["problems"][-1]["problem"]


def idle_caches(devices):
    """Leaves 32 MiB idle on each device in turn, and returns what each holds once the last has given it back."""
    for device in devices:
        jax.device_put(np.zeros(32 * MIB, np.uint8), device).block_until_ready()
    wait_until(lambda: devices[-1].memory_stats()["pool_bytes"] == 0)
    return [device.memory_stats()["pool_bytes"] for device in devices]


@isolated("gfx1151", PJRT_ROCM_SIMULATOR_HIP_VERSION="6.0")
def test_an_apu_returns_its_cache_though_hip_does_not_call_it_integrated():
    assert idle_caches(jax.devices()) == [0]


@isolated("gfx942:integrated+,gfx1030:integrated+")
def test_an_mi300a_keeps_its_cache_and_an_apu_that_poses_as_a_discrete_gpu_does_not():
    assert idle_caches(jax.devices()) == [32 * MIB, 0]


@isolated("gfx942@100MiB", XLA_PYTHON_CLIENT_PREALLOCATE="true", XLA_PYTHON_CLIENT_MEM_FRACTION="0.95", **HIP_6_2)
def test_preallocation_keeps_within_the_largest_allocation_of_an_old_hip():
    jax.devices()
    assert simulator.counters()["allocated_bytes"] == 95 * MIB
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED.*at most 85\.00 MiB"):
        jax.device_put(np.zeros(90 * MIB, np.uint8))
    arrays = [jax.device_put(np.full(size * MIB, size, np.uint8)) for size in (84, 9)]
    assert [np.asarray(array)[-1] for array in arrays] == [84, 9]
    assert simulator.counters()["peak_allocated_bytes"] == 95 * MIB
