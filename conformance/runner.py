"""What the suites share: choosing cases, a journal of outcomes, and a supervisor that outlives crashes and hangs.

A suite's script runs twice over. As the supervisor it starts itself as a worker for each part of the suite, again and
again, until a worker ends by itself. A worker writes to the journal before and after each case, so the case that it
died in is known.
"""

import argparse
import collections
import faulthandler
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

Outcome = Literal["passed", "skipped", "failed", "crashed", "hung", "started"]
FAILURES: tuple[Outcome, ...] = ("failed", "crashed", "hung")
T = TypeVar("T")


class Skip(Exception):
    """The case has no reference to compare with."""


class Part(NamedTuple):
    """What one worker runs: of the cases that the options choose in the unit with this name, one in `shares`."""

    name: str = ""
    share: int = 0
    shares: int = 1


class Journal:
    """A file with one JSON object a line. The last entry for a case is the one that counts."""

    def __init__(self, options: argparse.Namespace, part: Part) -> None:
        self.options = options
        self.part = part
        self.path: Path = options.journal

    def entries(self) -> dict[str, dict]:
        # What follows the last newline is still being written.
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return {entry["case"]: entry for entry in map(json.loads, lines)}

    def write(self, case: str, outcome: Outcome, detail: str = "") -> None:
        entry = {"case": case, "outcome": outcome, "detail": detail, "time": time.time(), "part": self.part}
        # One write, since several workers append.
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def forget(self, outcomes: Sequence[Outcome]) -> None:
        kept = [entry for entry in self.entries().values() if entry["outcome"] not in outcomes]
        self.path.write_text("".join(json.dumps(entry) + "\n" for entry in kept))

    def pending(self, cases: Iterable[T], name: Callable[[T], str]) -> list[T]:
        """The cases that the options choose and that have no outcome yet."""
        done = self.entries()
        matching = [case for case in cases if re.search(self.options.only, name(case))]
        chosen = sorted(map(name, matching[self.options.start :: self.options.every]))
        own = set(chosen[self.part.share :: self.part.shares]) - done.keys()
        return [case for case in matching if name(case) in own]

    def begin(self, case: str) -> None:
        self.write(case, "started")
        faulthandler.dump_traceback_later(self.options.timeout, exit=True, file=sys.__stderr__ or sys.stderr)

    def end(self, case: str, outcome: Outcome, detail: str = "") -> None:
        faulthandler.cancel_dump_traceback_later()
        self.write(case, outcome, detail[:2000])

    def run(self, cases: Iterable[tuple[str, Callable[[], str | None]]]) -> None:
        """Runs named checks, each of which returns what is wrong, if anything."""
        for case, check in self.pending(cases, lambda pair: pair[0]):
            self.begin(case)
            try:
                problem = check()
            except Skip as reason:
                self.end(case, "skipped", str(reason))
            except Exception as error:  # a refusal is a failed case, not the end of the run
                self.end(case, "failed", f"{type(error).__name__}: {error}")
            else:
                self.end(case, "failed" if problem else "passed", problem or "")


def supervise(journal: Journal) -> bool:
    """Starts workers until one finishes, and says whether one did."""
    command = [sys.executable, *sys.argv, "--worker", json.dumps(journal.part), "--journal", str(journal.path)]
    while status := subprocess.run(command, check=False).returncode:
        started = [entry for entry in journal.entries().values() if entry["outcome"] == "started"]
        unfinished = [entry for entry in started if Part(*entry["part"]) == journal.part]
        if not unfinished:
            print(f"the worker for {journal.part} ended with status {status} outside any case", file=sys.stderr)
            return False
        for entry in unfinished:
            late = time.time() - entry["time"] >= journal.options.timeout
            journal.write(entry["case"], "hung" if late else "crashed", f"the worker ended with status {status}")
    return True


def report(journal: Journal) -> bool:
    """Prints the failures and the totals, and says whether enough passed."""
    entries = journal.entries().values()
    for entry in entries:
        if entry["outcome"] in FAILURES:
            print(f"{entry['outcome'].upper()} {entry['case']}: {' '.join(entry['detail'].split())[:200]}")
    counts = collections.Counter(entry["outcome"] for entry in entries)
    ran = counts.total() - counts["skipped"]
    share = 100 * counts["passed"] / max(ran, 1)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "skipped", *FAILURES)), f"({share:.2f}%)")
    return ran > 0 and share >= journal.options.required and not counts["crashed"] + counts["hung"]


def arguments(description: str | None, required: float = 100) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run one case in N")
    parser.add_argument("--start", type=int, default=0, metavar="I", help="begin with case I, to share out a suite")
    parser.add_argument("--journal", type=Path, metavar="FILE", help="keep outcomes here, and resume from it")
    parser.add_argument("--retry", action="store_true", help="run the journal's failures again")
    parser.add_argument("--timeout", type=float, default=900, metavar="SECONDS", help="for one case")
    parser.add_argument("--required", type=float, default=required, metavar="PERCENT", help="the share to pass")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="run N workers at a time")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    return parser


def shares(options: argparse.Namespace, name: str = "") -> list[Part]:
    return [Part(name, share, options.jobs) for share in range(options.jobs)]


def main(
    parser: argparse.ArgumentParser,
    work: Callable[[Journal], None],
    parts: Callable[[argparse.Namespace], list[Part]] = shares,
) -> None:
    options = parser.parse_args()
    if options.every < 1 or options.jobs < 1 or options.timeout <= 0:
        parser.error("--every, --jobs and --timeout must be positive")
    if options.worker:
        work(Journal(options, Part(*options.worker)))
        return
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        options.journal = (options.journal or Path(folder, "journal")).resolve()
        options.journal.parent.mkdir(parents=True, exist_ok=True)
        journal = Journal(options, Part())
        journal.forget(("started", *FAILURES) if options.retry else ("started",))
        finished = list(pool.map(supervise, [Journal(options, part) for part in parts(options)]))
        sys.exit(0 if report(journal) and all(finished) else 1)
