"""Which code objects load, which launches are refused, and what is counted."""

import ctypes
import random
import subprocess

import numpy as np
import pytest
from simulator import clang, targets
from simulator.hip import Hip, HipError


def plain(target="gfx942", *flags):
    return clang.compile_file("plain.cl", target, *flags)


def adds(hip, code, **options):
    out, values = np.zeros(128, np.int32), np.arange(128, dtype=np.int32)
    hip.run(code, "add", 2, 64, out, values, np.int32(5), **options)
    return (out == values + 5).all()


@pytest.mark.parametrize("target", targets.EVERY)
def test_each_processor_runs_its_own_code_and_no_other(gpu, target):
    assert adds(gpu, plain(target))
    for index, other in enumerate(targets.EVERY):
        if other != target:
            gpu.SetDevice(index)
            with pytest.raises(HipError, match=f"hipErrorNoBinaryForGpu: code for {target} cannot run on .*{other}"):
                gpu.get("ModuleLoadData", plain(target))


@pytest.mark.parametrize(
    ("code_target", "members"),
    [
        ("gfx9-generic", ["gfx900", "gfx906", "gfx902", "gfx904", "gfx909", "gfx90c"]),
        ("gfx9-4-generic", ["gfx942", "gfx950"]),
        ("gfx10-1-generic", [target for target in targets.EVERY if target.startswith("gfx101")]),
        ("gfx10-3-generic", [target for target in targets.EVERY if target.startswith("gfx103")]),
        ("gfx11-generic", [target for target in targets.EVERY if target.startswith("gfx11")]),
        ("gfx12-generic", ["gfx1201", "gfx1200"]),
        ("gfx90a:sramecc+:xnack-", ["gfx90a"]),
        ("gfx90a:xnack+", []),
        ("gfx90a:sramecc-", []),
    ],
)
def test_generic_targets_and_features_match_as_amd_defines(every_gpu, code_target, members):
    for index, target in enumerate(targets.EVERY):
        every_gpu.SetDevice(index)
        if target in members:
            assert adds(every_gpu, plain(code_target))
        else:
            with pytest.raises(HipError, match="hipErrorNoBinaryForGpu"):
                every_gpu.get("ModuleLoadData", plain(code_target))


@pytest.mark.parametrize("version", [4, 5, 6])
@pytest.mark.parametrize("packed", [False, True])
def test_each_version_runs_with_both_forms_of_arguments(hip, version, packed):
    assert adds(hip, plain("gfx942", f"-mcode-object-version={version}"), packed=packed)


def test_the_strict_level_allows_version_6_for_generic_targets_only():
    hip = Hip().start("gfx942", PJRT_ROCM_SANITIZE="strict")
    hip.get("ModuleLoadData", plain("gfx942", "-mcode-object-version=5"))
    hip.get("ModuleLoadData", plain("gfx9-4-generic"))
    with pytest.raises(HipError, match="version 6 needs ROCm"):
        hip.get("ModuleLoadData", plain("gfx942", "-mcode-object-version=6"))


def test_a_bundle_gives_each_device_its_code(hip, tmp_path):
    names, inputs = ["host-x86_64-unknown-linux-gnu-"], ["--input=/dev/null"]
    for target in ("gfx906", "gfx942"):
        (tmp_path / target).write_bytes(plain(target))
        names.append(f"hipv4-amdgcn-amd-amdhsa--{target}")
        inputs.append(f"--input={tmp_path / target}")
    bundle = tmp_path / "bundle"
    options = ["--type=o", f"--targets={','.join(names)}", *inputs, f"--output={bundle}"]
    subprocess.run([clang.tool("clang-offload-bundler"), *options], check=True)
    for index in (0, 2):
        hip.SetDevice(index)
        assert adds(hip, bundle.read_bytes())
        hip.ModuleUnload(hip.get("ModuleLoad", bytes(bundle)))
    hip.SetDevice(3)
    with pytest.raises(HipError, match="code for gfx906, gfx942 cannot run"):
        hip.get("ModuleLoad", bytes(bundle))


def test_damaged_code_objects_get_errors_or_load(hip, capfd):
    with pytest.raises(HipError, match="hipErrorInvalidImage"):
        hip.get("ModuleLoadData", b"not a code object, nor a bundle of them")
    chance, refusals = random.Random(0), []
    for _ in range(500):
        code = bytearray(plain())
        for _ in range(8):
            code[chance.randrange(chance.choice([512, len(code)]))] = chance.randrange(256)
        try:
            module = hip.get("ModuleLoadData", bytes(code))
            try:
                hip.get("ModuleGetFunction", module, b"add")
            finally:
                hip.ModuleUnload(module)
        except HipError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert [refusal for refusal in refusals if "internal error" in refusal] == []
    assert "panicked" not in capfd.readouterr().err


def test_variables_live_as_long_as_their_module(hip):
    module = hip.get("ModuleLoadData", plain())
    kernel, size = hip.get("ModuleGetFunction", module, b"count"), ctypes.c_uint64()
    variable = hip.get("ModuleGetGlobal", ctypes.byref(size), module, b"launches")
    for _ in range(2):
        hip.launch(kernel, 1, 1)
    assert (size.value, hip.download(variable, 1)) == (4, 42)
    with pytest.raises(HipError, match=r"hipErrorNotFound: .*`missing`"):
        hip.get("ModuleGetFunction", module, b"missing")
    hip.ModuleUnload(module)
    with pytest.raises(HipError, match="hipErrorInvalidHandle"):
        hip.launch(kernel, 1, 1)


@pytest.mark.parametrize(
    ("name", "grid", "block", "lds", "complaint"),
    [
        ("uses_lds", 0, 64, 0, "is empty"),
        ("uses_lds", 1, (64, 0), 0, "is empty"),
        ("uses_lds", 1, (16, 17), 0, "allows 256 work-items a workgroup, not 272"),
        ("uses_lds", 2**24, 256, 0, r"2\^32 or more"),
        ("uses_lds", (2**12, 2**12), 256, 0, r"2\^32 or more"),
        ("uses_lds", (1, 2**16), 1, 0, "exceeds"),
        ("uses_lds", 1, 64, 60 * 1024 + 1, "needs 65537 bytes of LDS"),
        ("uses_lds", 1, 64, 2**32 - 1, "bytes of LDS"),
        ("needs_64", 1, 32, 0, r"needs workgroups of \[64, 1, 1\]"),
    ],
)
def test_a_launch_beyond_the_limits_is_refused(hip, name, grid, block, lds, complaint):
    before = hip.counters()["launches"]
    with pytest.raises(HipError, match=complaint):
        hip.launch(hip.kernel(plain(), name), grid, block, 0, lds=lds)
    assert hip.counters()["launches"] == before


@pytest.mark.parametrize(("target", "kib"), [("gfx942", 64), ("gfx950", 160), ("gfx1100", 64)])
def test_all_of_the_lds_can_be_used(gpu, target, kib):
    out = np.zeros(64, np.int32)
    gpu.run(plain(target), "uses_lds", 1, 64, out, lds=(kib - 4) * 1024)
    assert out.all()


def test_bad_arguments_are_refused(hip):
    with pytest.raises(HipError, match="more than 4 KiB"):
        hip.launch(hip.kernel(plain(), "too_many_arguments"), 1, 1, np.zeros(1024, np.int32), 0)
    with pytest.raises(HipError, match="takes 20 bytes of arguments, and was given 16"):
        hip.launch(hip.kernel(plain(), "add"), 1, 1, 0, 0, packed=True)
    with pytest.raises(HipError, match="was given no arguments"):
        hip.ModuleLaunchKernel(hip.kernel(plain(), "add"), 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)


def test_everything_in_a_launch_must_be_of_one_device(hip):
    kernel, stream, pointer = hip.kernel(plain(), "needs_64"), hip.stream(), hip.get("Malloc", 256)
    hip.SetDevice(1)
    other_stream, other_pointer = hip.stream(), hip.get("Malloc", 256)
    with pytest.raises(HipError, match=r"device 1 .* is current"):
        hip.launch(kernel, 1, 64, pointer, stream=stream)
    hip.SetDevice(0)
    with pytest.raises(HipError, match="the stream is of device 1"):
        hip.launch(kernel, 1, 64, pointer, stream=other_stream)
    with pytest.raises(HipError, match=r"argument 0 of `needs_64` .* is on device 1"):
        hip.launch(kernel, 1, 64, other_pointer, stream=stream)
    hip.DeviceEnablePeerAccess(1, 0)
    hip.launch(kernel, 1, 64, other_pointer, stream=stream)
    hip.StreamSynchronize(stream)
    assert hip.download(other_pointer, 64).tolist() == [1] * 64
    hip.DeviceDisablePeerAccess(1)


def test_counters_include_queued_work_and_count_sectors(hip):
    kernel, out, values = hip.kernel(plain(), "add"), hip.get("Malloc", 1024), hip.get("Malloc", 1028)
    before = hip.counters()
    # Each of the four waves reads 256 bytes that straddle nine sectors.
    hip.launch(kernel, 4, 64, out, values + 4, np.int32(1), stream=hip.stream())
    changes = {name: value - before[name] for name, value in hip.counters().items() if value != before[name]}
    assert changes == {"launches": 1, "global_bytes_read": 4 * 9 * 32, "global_bytes_written": 1024, "hip_calls": 2}
    hip.launch(hip.kernel(plain(), "uses_scratch"), 1, 1, out, np.int32(99))
    assert hip.counters()["max_scratch_bytes"] >= 400
