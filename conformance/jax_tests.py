"""Runs JAX's own test files, unchanged, from the `tests` folder of a checkout at the installed release's tag."""

import argparse
import os
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import runner

PATTERNS = ("*_test.py", "pallas/**/*_test.py", "third_party/*/*_test.py")
# They start servers that listen on every interface, or let `jax.distributed` ask cloud metadata addresses where it is.
NEED_A_NETWORK = (
    "distributed_initialize_test",
    "distributed_test",
    "logging_test",
    "multiprocess_gpu_test",
    "profiler_test",
)
FOR_OTHER_HARDWARE = ("pallas/tpu_*", "pallas/mgpu_*", "pallas/mosaic_gpu_test")
# Each of these is shared among all the workers.
LONG = (
    "api_test",
    "export_harnesses_multi_platform_test",
    "lax_control_flow_test",
    "lax_numpy_test",
    "lax_test",
    "pallas/ops_test",
    "random_lax_test",
    "shape_poly_test",
    "sparse_bcoo_bcsr_test",
)


class Recorder:
    """The pytest plugin that leaves out what the journal has, and enters the rest."""

    def __init__(self, journal: runner.Journal) -> None:
        self.journal = journal
        self.reports: list[pytest.TestReport] = []

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = self.journal.pending(items, lambda item: item.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.journal.write(report.nodeid, "failed", report.longreprtext[-2000:])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.reports.clear()
        self.journal.begin(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if failures := [report for report in self.reports if report.failed]:
            errors = [line[1:].strip() for line in failures[0].longreprtext.splitlines() if line.startswith("E ")]
            self.journal.end(nodeid, "failed", "\n".join(errors) or failures[0].longreprtext)
        elif skips := [report for report in self.reports if report.skipped and type(report) is pytest.TestReport]:
            self.journal.end(nodeid, "skipped", skips[0].longreprtext)
        else:
            self.journal.end(nodeid, "passed")


def work(journal: runner.Journal) -> None:
    os.environ.setdefault("JAX_NUM_GENERATED_CASES", "3")
    # With this, the tests of Pallas take the kernels that are not for NVIDIA's GPUs alone.
    os.environ.setdefault("JAX_PALLAS_USE_MOSAIC_GPU", "0")
    import jax
    import jax._src.pallas
    from absl import flags

    if jax.devices()[0] != jax.devices("rocm")[0]:
        sys.exit("rocm is not JAX's default platform")
    flags.FLAGS.mark_as_parsed()
    sys.dont_write_bytecode = True
    folder = journal.options.folder.resolve()
    # The wheel lacks some of the tests' helpers, which the checkout has.
    for package in (jax._src, jax._src.pallas):
        package.__path__.append(str(folder.parent.joinpath(*package.__name__.split("."))))
    isolated = ["-c", os.devnull, "--rootdir", str(folder), "--noconftest", "-p", "no:cacheprovider"]
    quiet = ["--tb=short", "--no-summary", "-qq", "--continue-on-collection-errors"]
    status = pytest.main([*isolated, *quiet, str(folder / f"{journal.part.name}.py")], plugins=[Recorder(journal)])
    finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    sys.exit(0 if status in finished else status)


def parts(options: argparse.Namespace) -> list[runner.Part]:
    """Each file has a process of its own, since many change JAX's configuration. The largest begin first."""
    found = [path for pattern in PATTERNS for path in options.folder.glob(pattern)]
    found.sort(key=lambda path: -path.stat().st_size)
    names = [str(path.relative_to(options.folder).with_suffix("")) for path in found]
    names = [name for name in names if not any(fnmatch(name, each) for each in NEED_A_NETWORK + FOR_OTHER_HARDWARE)]
    chosen = [name.removesuffix(".py") for name in options.files] or names
    if unknown := sorted(set(chosen) - set(names)):
        sys.exit(f"these are not in {options.folder}, or are left out: {', '.join(unknown)}")
    whole = [runner.Part(name) for name in chosen if name not in LONG]
    return whole + [part for name in chosen if name in LONG for part in runner.shares(options, name)]


if __name__ == "__main__":
    parser = runner.arguments(__doc__, required=99.7)
    parser.add_argument("folder", type=Path, help="JAX's tests folder")
    parser.add_argument("files", nargs="*", help="the files to run; by default all that apply to a GPU")
    runner.main(parser, work, parts)
