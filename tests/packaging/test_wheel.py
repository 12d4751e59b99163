"""The wheel that `make setup` built."""

import json
import re
import sys
import zipfile

import pytest
from harness import ROOT, run_process

pytestmark = pytest.mark.once

SYSTEM_LIBRARIES = r"lib(c|m|dl|rt|pthread|gcc_s)\.so\.\d|ld-linux.*"


@pytest.fixture(scope="module")
def wheel():
    return next(ROOT.glob("target/wheel/*.whl"), None) or pytest.skip("needs `make setup`")


@pytest.fixture(scope="module")
def contents(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    zipfile.ZipFile(wheel).extractall(folder)
    return folder


def test_it_is_small_and_serves_every_python(wheel, contents):
    assert wheel.stat().st_size <= 40e6
    assert "-py3-none-" in wheel.name
    metadata = next(contents.glob("*.dist-info/METADATA")).read_text()
    assert re.findall("Requires-(?:Dist|Python): (.*)", metadata) == [">=3.11", "jax>=0.10.2"]


def test_its_tag_is_true_and_no_later_than_glibc_2_34(wheel):
    report = json.loads(run_process([sys.executable, "-m", "auditwheel", "show", "--json", wheel]).stdout)
    assert wheel.stem.endswith(report["overall_tag"])
    assert int(report["overall_tag"].split("_")[2]) <= 34


@pytest.mark.parametrize(
    ("name", "entry_points"),
    [
        ("libpjrt_rocm.so", "GetPjrtApi|pjrt_rocm_(main|register_callback|device_of|group_shardings)"),
        ("libpjrt_rocm_simulator.so", "(__)?hip.*|pjrt_rocm_simulator_.*"),
    ],
)
def test_a_library_needs_only_glibc_and_exports_only_its_entry_points(contents, name, entry_points):
    library = contents / "pjrt_rocm" / name
    needed = re.findall(r"NEEDED +(\S+)", run_process(["objdump", "-p", library]).stdout)
    assert [other for other in needed if not re.fullmatch(SYSTEM_LIBRARIES, other)] == []
    exported = run_process(["nm", "--dynamic", "--defined-only", "--just-symbols", library]).stdout.split()
    assert exported
    assert [symbol for symbol in exported if not re.fullmatch(entry_points, symbol)] == []


@pytest.mark.parametrize(
    ("name", "words"),
    [("LLVM", "LLVM Exceptions"), ("ROCm-Device-Libs", "Advanced Micro Devices"), ("Rust-crates", "======== serde ")],
)
def test_it_holds_the_notices_of_what_is_linked_in(contents, name, words):
    assert words in (contents / "pjrt_rocm" / "licenses" / f"LICENSE-{name}.txt").read_text()
