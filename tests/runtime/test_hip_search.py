"""Machines with several copies of HIP, or with one that does not load, built here from a few lines of C."""

import json
import re
import subprocess
import sys

import pytest
from harness import ROOT, run_process

from pjrt_rocm import simulator

pytestmark = pytest.mark.once

FUNCTIONS = re.findall(r"fn (hip\w+)\(", (ROOT / "crates/hip/src/sys.rs").read_text())
NO_DEVICE = 100


def build(path, source, *dependencies):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", f"-Wl,-soname,{path.name},-z,lazy,--no-as-needed,-rpath,{path.parent}"]
    subprocess.run(["cc", *options, "-o", path, *dependencies, "-xc", "-"], input=source, text=True, check=True)
    return path


def install(prefix, release, needs=None):
    """A HIP that finds no GPU, over an HSA runtime which has the same name in every release and another symbol."""
    hsa = build(prefix / "lib/libhsa-runtime64.so.1", f"int hsa_{release}(void) {{ return {NO_DEVICE}; }}")
    needs = needs or f"hsa_{release}"
    names = [name for name in FUNCTIONS if name != "hipGetErrorName" and (release >= 6 or "R0600" not in name)]
    source = f'int {needs}(void); const char *hipGetErrorName(void) {{ return "hipErrorNoDevice"; }}'
    source += "".join(f"int {name}(void) {{ return {needs}(); }}" for name in names)
    return str(build(prefix / f"lib/libamdhip64.so.{release}", source, hsa))


def doctor(*arguments, **variables):
    """Its output, on a machine that it finds fault with."""
    unset = dict.fromkeys(["simulate", "ROCM_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "LD_LIBRARY_PATH"])
    command = [sys.executable, "-m", "pjrt_rocm", "doctor", "--no-self-test", *arguments]
    return run_process(command, status=1, **unset | variables).stdout


@pytest.mark.parametrize("flaw", ["too old", "an undefined symbol"])
def test_a_rejected_hip_leaves_nothing_behind_for_the_next(tmp_path, flaw):
    install(tmp_path / "bad", 5) if flaw == "too old" else install(tmp_path / "bad", 6, needs="hsa_missing")
    good = install(tmp_path / "good", 7)
    assert f"{good} found no AMD GPU" in doctor(ROCM_PATH=tmp_path / "bad", CONDA_PREFIX=tmp_path / "good")


def test_pytorchs_hip_comes_before_the_systems_and_doctor_lists_every_copy(tmp_path):
    packages = tmp_path / "venv/lib/python3.12/site-packages"
    folders = [(tmp_path / "old", 5), (packages / "torch", 7), (packages / "_rocm_sdk_core", 7), (tmp_path / "usr", 7)]
    old, torch, wheel, system = (install(*folder) for folder in folders)
    variables = {
        "ROCM_PATH": tmp_path / "old",
        "VIRTUAL_ENV": tmp_path / "venv",
        "LD_LIBRARY_PATH": tmp_path / "usr/lib",
    }

    report = json.loads(doctor("--json", **variables))
    assert report["hip"]["path"] == torch
    copies = [(copy["path"], copy["used"]) for copy in report["hip_copies"] if str(tmp_path) in copy["path"]]
    assert copies == [(old, False), (torch, True), (wheel, False), (system, False)]
    text = doctor(**variables)
    assert f"Not used: {old} (too old" in text
    assert f"Not used: {system}\n" in text


def test_doctor_fails_where_hip_loads_alone_but_not_after_jax(tmp_path):
    older = build(tmp_path / "system/libsupport.so.1", "int support_1;")
    newer = build(tmp_path / "conda/libsupport.so.1", "int support_1, support_2;")
    source = "extern int support_2; int *needed = &support_2;"
    library = build(tmp_path / "conda/libamdhip64.so.7", source, newer, simulator.library_path())
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/older.py").write_text(f"import ctypes\ndef initialize(): ctypes.CDLL({str(older)!r})\n")

    report = json.loads(doctor("--json", simulate="gfx942", PJRT_ROCM_HIP_LIBRARY=library, cwd=tmp_path))
    assert (len(report["devices"]), report["jax_devices"]) == (1, None)
    (problem,) = (problem["problem"] for problem in report["problems"] if problem["severity"] == "error")
    assert "JAX cannot use the GPUs" in problem
    assert "support_2" in problem
