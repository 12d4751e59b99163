"""Runs JAX's `tests/multiprocess`, unchanged, in four processes of two simulated GPUs each, over loopback.

This takes the place of JAX's launcher, which leaves cluster detection on and lets the coordinator listen on every
interface. A test passes if it passes in every process.
"""

import argparse
import functools
import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import runner

PROCESSES = 4
GPUS = 2
# These need a TPU, and NVIDIA's profiler.
LEFT_OUT = ("tpu_device_test", "pgle_test")
WORST_FIRST: tuple[runner.Outcome, ...] = ("failed", "passed", "skipped")


class Recorder(unittest.TestResult):
    """Writes each outcome where the supervisor finds it."""

    def note(self, test: Any, outcome: str, detail: str = "") -> None:
        name = getattr(test, "test_case", test).id().removeprefix("__main__.")
        with open(os.environ["OUTCOMES"], "a") as file:
            print(json.dumps([name, outcome, detail]), file=file)

    def startTest(self, test: Any) -> None:
        self.note(test, "started")

    def addSuccess(self, test: Any) -> None:
        self.note(test, "passed")

    def addSkip(self, test: Any, reason: str) -> None:
        self.note(test, "skipped", reason)

    def addError(self, test: Any, err: Any) -> None:
        self.note(test, "failed", f"{err[0].__name__}: {err[1]}")

    addFailure = addError

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err:
            self.addError(test, err)


def run_worker(path: str, address: str, number: int) -> None:
    import jax
    from jax._src import distributed, test_multiprocess
    from jax._src.lib import _jax

    join = functools.partial(
        distributed.initialize,
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=PROCESSES,
        process_id=number,
        local_device_ids=list(range(GPUS)),
        cluster_detection_method="deactivate",
        initialization_timeout=300,
        heartbeat_timeout_seconds=100,
        shutdown_timeout_seconds=60,
    )

    def run_tests(testLoader: unittest.TestLoader) -> None:
        if jax.devices()[0] != jax.devices("rocm")[0]:
            sys.exit("rocm is not JAX's default platform")
        testLoader.loadTestsFromModule(sys.modules["__main__"]).run(Recorder())

    vars(distributed)["initialize"] = lambda *args, **options: join()
    vars(_jax)["make_gloo_tcp_collectives"] = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    vars(test_multiprocess.absltest)["main"] = run_tests
    jax.config.update("jax_cross_host_transport_addresses", "127.0.0.1:0")
    sys.dont_write_bytecode = True
    sys.argv = [path, f"--num_processes={PROCESSES}", f"--multiprocess_test_worker_id={number}"]
    runpy.run_path(path, run_name="__main__")


def run_file(path: Path, journal: runner.Journal) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "PJRT_ROCM_COLLECTIVE_TIMEOUT": "120"}
    environment |= {"PJRT_ROCM_SIMULATE": ",".join(["gfx942"] * GPUS), "JAX_PLATFORMS": "rocm,cpu"}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(PROCESSES)]
        workers = []
        for number, file in enumerate(files):
            file.touch()
            command = [sys.executable, __file__, "--process", str(path), address, str(number)]
            workers.append(subprocess.Popen(command, env=environment | {"OUTCOMES": str(file)}))
        try:
            for worker in workers:
                worker.wait(journal.options.timeout)
        except subprocess.TimeoutExpired:
            journal.write(path.stem, "hung")
        finally:
            for worker in workers:
                worker.kill()
        notes = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    if not all(notes):
        journal.write(path.stem, "crashed", "a process ran no test")
    for name in dict.fromkeys(name for own in notes for name, _, _ in own):
        ends = [
            [(outcome, detail) for test, outcome, detail in own if test == name and outcome != "started"]
            for own in notes
        ]
        if all(ends):
            outcome, detail = min((end for own in ends for end in own), key=lambda end: WORST_FIRST.index(end[0]))
            journal.write(f"{path.stem}::{name}", outcome, detail)
        else:
            journal.write(f"{path.stem}::{name}", "crashed", "a process did not finish it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JAX's tests folder")
    parser.add_argument("files", nargs="*", help=f"the files to run; by default all but {' and '.join(LEFT_OUT)}")
    parser.add_argument("--timeout", type=float, default=900, metavar="SECONDS", help="for one file")
    parser.add_argument("--required", type=float, default=95, metavar="PERCENT", help="the share to pass")
    options = parser.parse_args()
    folder = options.folder.resolve() / "multiprocess"
    paths = [folder / f"{name.removesuffix('.py')}.py" for name in options.files]
    with tempfile.TemporaryDirectory() as scratch:
        options.journal = Path(scratch, "journal")
        journal = runner.Journal(options, runner.Part())
        for path in paths or [path for path in sorted(folder.glob("*_test.py")) if path.stem not in LEFT_OUT]:
            run_file(path, journal)
        sys.exit(0 if runner.report(journal) else 1)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--process"]:
        run_worker(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        main()
