"""Compiles every benchmark with two builds of the plugin, and says which kernels' LLVM IR differs.

python replay.py old/libpjrt_rocm.so target/debug/libpjrt_rocm.so           # exits with 1 if any does
python replay.py OLD NEW --only softmax --arch gfx942 --diff
python replay.py OLD NEW --time                                             # compile times, with LLVM

The benchmarks are recorded as StableHLO on first use, which needs JAX. What a build makes of them is kept too.
"""

import argparse
import difflib
import hashlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TARGETS = ("gfx942", "gfx1030", "gfx1151", "gfx1201")
RIG_TARGET = "sm_90"
# Runs the `pjrt-rocm` command of the library that is named first, and prints its elapsed and CPU seconds.
RUNNER = """
import ctypes, os, sys, time
entry = ctypes.CDLL(sys.argv[1]).pjrt_rocm_main
words = [b"pjrt-rocm", *map(os.fsencode, sys.argv[2:])]
elapsed, cpu = time.perf_counter(), time.process_time()
status = entry(len(words), (ctypes.c_char_p * len(words))(*words), b"{}")
print(time.perf_counter() - elapsed, time.process_time() - cpu)
sys.exit(status)
"""


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Kernel:
    symbol: str
    # With the symbol left out, since it holds the kernel's number in its program.
    text: str


class Build:
    """A plugin's library, of release 0.1.0 or later."""

    def __init__(self, library: Path, folder: Path) -> None:
        self.library = library.resolve()
        with self.library.open("rb") as file:
            self.folder = folder / "builds" / hashlib.file_digest(file, "sha256").hexdigest()[:12]
        self.stops_before_llvm = "--emit" in self.command("compile", "--help")

    def command(self, *words: str | Path, dump: Path | None = None) -> str:
        line = [sys.executable, "-I", "-S", "-c", RUNNER, self.library, *words]
        environment = os.environ | {"PJRT_ROCM_DUMP": str(dump or "")}
        done = subprocess.run(list(map(str, line)), capture_output=True, text=True, env=environment)
        if done.returncode:
            raise CompileError(f"{self.library}: {done.stderr.strip() or f'status {done.returncode}'}")
        return done.stdout

    def knows(self, target: str) -> bool:
        try:
            self.command("compile", os.devnull, "--arch", target, "-o", "-")
        except CompileError as error:
            return "does not know the target" not in str(error)
        return True

    def dump(self, program: Path, targets: Sequence[str]) -> Path:
        """The folder that holds the program's text forms and its `TARGET.ll` for each target."""
        folder = self.folder / f"{program.stem}-{hashlib.sha256(program.read_bytes()).hexdigest()[:8]}"
        missing = ",".join(target for target in targets if not (folder / f"{target}.ll").exists())
        if not missing:
            return folder
        folder.mkdir(parents=True, exist_ok=True)
        # A file appears in the folder only when it is whole.
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            if self.stops_before_llvm:
                self.command("compile", program, "--arch", missing, "--emit", "text", "-o", scratch)
            else:
                self.command("compile", program, "--arch", missing, "-o", os.devnull, dump=Path(scratch))
            for path in list(Path(scratch).rglob("*.*")):
                if path.suffix not in (".hsaco", ".s"):
                    path.replace(folder / path.name)
        return folder

    def seconds(self, program: Path, target: str) -> tuple[float, float]:
        """The elapsed time and the CPU time of a whole compile."""
        elapsed, cpu = self.command("compile", program, "--arch", target, "-o", os.devnull).split()
        return float(elapsed), float(cpu)


def record(folder: Path) -> None:
    """Saves each benchmark, at full size, as the plugin's lowering gives it."""
    os.environ.update(PJRT_ROCM_SIMULATE="gfx942", JAX_PLATFORMS="rocm")
    import compiled
    import jax
    import measure

    unfinished = folder.with_suffix(".unfinished")
    unfinished.mkdir(parents=True, exist_ok=True)
    for name in measure.EVERY_WORKLOAD:
        print(f"recording {name}", file=sys.stderr)
        with jax.enable_x64(name.endswith("_f64")):
            (unfinished / f"{name}.mlirbc").write_bytes(compiled.stablehlo(*measure.build(name, full=True)))
    shutil.rmtree(folder, ignore_errors=True)
    unfinished.rename(folder)


def read_kernels(path: Path, ignored: Sequence[str]) -> list[Kernel]:
    kernels = []
    for module in re.split(r"^(?=target triple)", path.read_text(), flags=re.MULTILINE)[1:]:
        symbol = re.findall(r"^define \w+_kernel void @(\w+)", module, re.MULTILINE)[0]
        text = module.strip().replace(f"@{symbol}", "@kernel")
        for pattern in ignored:
            text = re.sub(pattern, "", text)
        kernels.append(Kernel(symbol, text))
    return kernels


def unmatched(kernels: list[Kernel], others: list[Kernel]) -> list[Kernel]:
    """Those of `kernels` that have no equal of their own among `others`."""
    spare = Counter(kernel.text for kernel in others)
    alone = []
    for kernel in kernels:
        spare[kernel.text] -= 1
        if spare[kernel.text] < 0:
            alone.append(kernel)
    return alone


def diff(removed: list[Kernel], added: list[Kernel]) -> str:
    """Pairs the kernels in their order."""
    lines: list[str] = []
    for number in range(max(len(removed), len(added))):
        old, new = (side[number] if number < len(side) else Kernel("none", "") for side in (removed, added))
        lines += difflib.unified_diff(old.text.splitlines(), new.text.splitlines(), old.symbol, new.symbol, lineterm="")
    return "\n".join(lines)


def compare(builds: list[Build], program: Path, targets: list[str], arguments: argparse.Namespace) -> bool:
    """Whether both builds give the program the same kernels. Prints how they do not."""
    try:
        folders = [build.dump(program, targets) for build in builds]
    except CompileError as error:
        print(f"{program.stem:24} does not compile with {error}", flush=True)
        return False
    is_same = True
    for target in targets:
        old, new = (read_kernels(folder / f"{target}.ll", arguments.ignore) for folder in folders)
        removed = unmatched(old, new)
        added = unmatched(new, old)
        if removed or added:
            is_same = False
            changes = [f"-{kernel.symbol}" for kernel in removed] + [f"+{kernel.symbol}" for kernel in added]
            print(f"{program.stem:24} {target:8} {len(old)} -> {len(new)} kernels:", *changes, flush=True)
            if arguments.diff:
                print(diff(removed, added))
    return is_same


def print_times(builds: list[Build], programs: list[Path], target: str, repeats: int) -> None:
    print(f"{target:24} {'old ms':>9} {'new ms':>9} {'new/old':>8} {'old CPU':>9} {'new CPU':>9} {'new/old':>8}")
    ratios: list[list[float]] = [[], []]
    for program in programs:
        # The builds take turns, so that a busy spell of the machine falls on both.
        runs = [[build.seconds(program, target) for build in builds] for _ in range(repeats)]
        cells = []
        for clock in range(2):
            old, new = (min(run[side][clock] for run in runs) for side in range(2))
            ratios[clock].append(new / old)
            cells.append(f"{old * 1e3:9.1f} {new * 1e3:9.1f} {new / old:8.2f}")
        print(f"{program.stem:24}", *cells, flush=True)
    print(f"{'geometric mean':24}", *(f"{statistics.geometric_mean(column):28.2f}" for column in ratios))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("builds", type=Path, nargs="*", metavar="LIBRARY", help="the old build's, then the new one's")
    parser.add_argument("--arch", help=f"default: {','.join(TARGETS)}, and {RIG_TARGET} if both builds have it")
    parser.add_argument("--only", default="", help="the benchmarks whose name matches")
    parser.add_argument("--diff", action="store_true", help="show the lines that differ")
    parser.add_argument("--ignore", action="append", default=[], metavar="REGEX", help="leave out what matches")
    parser.add_argument("--time", action="store_true", help="compare compile times, for the first target")
    parser.add_argument("--repeats", type=int, default=3, help="take the shortest of this many times")
    parser.add_argument("--record", action="store_true", help="record the benchmarks anew")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "target" / "replay")
    arguments = parser.parse_args()
    if len(arguments.builds) != 2 and (arguments.builds or not arguments.record):
        parser.error("give two libraries")
    for library in arguments.builds:
        if not library.is_file():
            parser.error(f"{library} is not a file")
    recorded = arguments.folder / "programs"
    if arguments.record or not recorded.exists():
        record(recorded)
    if not arguments.builds:
        return 0

    programs = [path for path in sorted(recorded.iterdir()) if re.search(arguments.only, path.stem)]
    if not programs:
        parser.error(f"no program in {recorded} matches")
    builds = [Build(library, arguments.folder) for library in arguments.builds]
    targets = arguments.arch.split(",") if arguments.arch else list(TARGETS)
    if not arguments.arch and all(build.knows(RIG_TARGET) for build in builds):
        targets.append(RIG_TARGET)
    if arguments.time:
        print_times(builds, programs, targets[0], arguments.repeats)
        return 0
    same = sum(compare(builds, program, targets, arguments) for program in programs)
    print(f"{same} of {len(programs)} programs have the same kernels on {', '.join(targets)}")
    print(f"Their text forms are in {builds[0].folder} and {builds[1].folder}")
    return 0 if same == len(programs) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CompileError as error:
        sys.exit(f"error: {error}")
