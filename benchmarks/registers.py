"""Compiles every workload at full size for AMD targets, and fails if a kernel spills or uses scratch."""

import argparse
import sys

import compiled
import measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    measure.add_selection(parser)
    parser.add_argument("--arch", default=",".join(compiled.TARGETS))
    arguments = parser.parse_args()
    targets, failures = arguments.arch.split(","), 0
    print(f"{'most registers':24}", *(f"{target:>9}" for target in targets))
    for name in measure.selected(arguments):
        cells = []
        for report in compiled.inspect(compiled.stablehlo(*measure.build(name, full=True)), targets):
            spills = any(kernel["spilled_vgprs"] or kernel["scratch_bytes"] for kernel in report["kernels"])
            cells.append("SPILLS" if spills else max(kernel["vgprs"] for kernel in report["kernels"]))
            failures += spills
        print(f"{name:24}", *(f"{cell:>9}" for cell in cells), flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
