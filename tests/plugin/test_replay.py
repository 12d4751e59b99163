"""`benchmarks/replay.py`, on a small program in place of the benchmarks."""

import shutil
import sys

import pytest
from harness import ROOT, run_process

import pjrt_rocm

pytestmark = pytest.mark.once


def test_replay_names_the_kernels_that_differ(tmp_path):
    def replay(*flags, status=0):
        arguments = [pjrt_rocm.library_path(), other, "--folder", tmp_path, "--arch", "gfx942,gfx1100", *flags]
        return run_process([sys.executable, ROOT / "benchmarks" / "replay.py", *arguments], status=status).stdout

    (tmp_path / "programs").mkdir()
    shutil.copy(ROOT / "examples" / "affine.mlir", tmp_path / "programs")
    # A library with one more byte at its end passes for another build.
    other = tmp_path / "other.so"
    shutil.copy(pjrt_rocm.library_path(), other)
    with other.open("ab") as file:
        file.write(b"\0")
    assert "1 of 1 programs have the same kernels" in replay()

    kept, _ = tmp_path.glob("builds/*/affine-*/gfx1100.ll")
    kept.write_text(kept.read_text().replace("@k0_", "@k7_"))
    assert "1 of 1" in replay()
    kept.write_text(kept.read_text().replace("ret void", "ret void ; changed"))
    report = replay("--diff", status=1)
    assert all(words in report for words in ("gfx1100  1 -> 1 kernels: -k", "ret void ; changed", "0 of 1"))
    assert "gfx942  " not in report
    assert "1 of 1" in replay("--ignore", " ; changed")
    assert "geometric mean" in replay("--time", "--repeats", "1")
    other.unlink()
