"""Runs JAX's own test files, unchanged, from the `tests` folder of a checkout at the installed release's tag."""

import os
import sys
from pathlib import Path

import pytest
import runner

FILES = (
    "lax_test",
    "lax_numpy_test",
    "lax_numpy_indexing_test",
    "lax_numpy_reducers_test",
    "lax_control_flow_test",
    "lax_autodiff_test",
    "linalg_test",
    "export_back_compat_test",
    "fft_test",
    "random_test",
    "nn_test",
    "pallas/gpu_attention_test",
    "pallas/gpu_ops_test",
    "pallas/gpu_paged_attention_test",
    "pallas/indexing_test",
    "pallas/ops_test",
    "pallas/pallas_shape_poly_test",
    "pallas/pallas_test",
    "pallas/pallas_vmap_test",
    "pallas/triton_pallas_test",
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
    os.environ.setdefault("JAX_NUM_GENERATED_CASES", "1")
    # With this, the tests of Pallas take the kernels that are not for NVIDIA's GPUs alone.
    os.environ.setdefault("JAX_PALLAS_USE_MOSAIC_GPU", "0")
    import jax
    import jax._src.pallas

    if jax.devices()[0] != jax.devices("rocm")[0]:
        sys.exit("rocm is not JAX's default platform")
    sys.dont_write_bytecode = True
    folder = journal.options.folder.resolve()
    # The wheel lacks some of the tests' helpers, which the checkout has.
    for package in (jax._src, jax._src.pallas):
        package.__path__.append(str(folder.parent.joinpath(*package.__name__.split("."))))
    paths = [str(folder / f"{name.removesuffix('.py')}.py") for name in journal.options.files or FILES]
    isolated = ["-c", os.devnull, "--rootdir", str(folder), "--noconftest", "-p", "no:cacheprovider"]
    quiet = ["--tb=short", "--no-summary", "-qq", "--continue-on-collection-errors"]
    status = pytest.main([*isolated, *quiet, *paths], plugins=[Recorder(journal)])
    finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    sys.exit(0 if status in finished else status)


if __name__ == "__main__":
    parser = runner.arguments(__doc__, required=99)
    parser.add_argument("folder", type=Path, help="JAX's tests folder")
    parser.add_argument("files", nargs="*", help=f"the files to run; by default {', '.join(FILES)}")
    runner.main(parser, work)
