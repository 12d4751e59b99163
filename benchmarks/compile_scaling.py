"""Shows how compile time grows with the size of a program.

Usage: python benchmarks/compile_scaling.py [--ops 10000] [SHAPE ...]

Each shape of program is compiled for gfx942 with about that many ops and with ten times as many. The times are CPU
seconds of `pjrt-rocm compile`, less those for a program of one op.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import compiled

MATRIX, ROW, SCALAR = "tensor<16x16xf32>", "tensor<16xf32>", "tensor<f32>"


class Program:
    """A function of two matrices, `%x` and `%w`, in StableHLO's text."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = stablehlo.{text}")
        return name

    def binary(self, op: str, left: str, right: str) -> str:
        return self.add(f"{op} {left}, {right} : {MATRIX}")

    def scale(self, x: str) -> str:
        """By a constant that no other op has."""
        return self.binary("multiply", x, self.add(f"constant dense<1.{len(self.lines):06}> : {MATRIX}"))

    def text(self, results: list[str]) -> str:
        types = ", ".join([MATRIX] * len(results))
        head = f"func.func @main(%x: {MATRIX}, %w: {MATRIX}) -> ({types}) {{"
        return "\n".join([head, *self.lines, f"return {', '.join(results)} : {types}", "}"])


def chain(program: Program, ops: int) -> list[str]:
    """Elementwise ops, each on the one before."""
    x = "%x"
    while len(program.lines) < ops:
        x = program.binary("add", program.scale(x), "%w")
    return [x]


def layers(program: Program, ops: int) -> list[str]:
    """An unrolled residual network."""
    x, zero = "%x", program.add(f"constant dense<0.0> : {SCALAR}")
    while len(program.lines) < ops:
        y = program.add(f"dot_general {x}, %w, contracting_dims = [1] x [0] : ({MATRIX}, {MATRIX}) -> {MATRIX}")
        y = program.add(f"tanh {y} : {MATRIX}")
        reduction = f"reduce({y} init: {zero}) applies stablehlo.add across dimensions = [1]"
        total = program.add(f"{reduction} : ({MATRIX}, {SCALAR}) -> {ROW}")
        spread = program.add(f"broadcast_in_dim {total}, dims = [0] : ({ROW}) -> {MATRIX}")
        x = program.binary("add", x, program.binary("divide", y, spread))
    return [x]


def wide(program: Program, ops: int) -> list[str]:
    """Independent results, as an optimiser's update has."""
    results = []
    while len(program.lines) < ops:
        x = program.scale("%x")
        for op in ("add", "multiply", "subtract", "maximum") * 2:
            x = program.binary(op, x, "%w")
        results.append(x)
    return results


def tape(program: Program, ops: int) -> list[str]:
    """Values that stay live to the end, as a gradient's residuals do."""
    forward = ["%x"]
    while len(program.lines) < ops // 2:
        flipped = program.add(f"transpose {forward[-1]}, dims = [1, 0] : ({MATRIX}) -> {MATRIX}")
        forward.append(program.binary("multiply", forward[-1], flipped))
    x = "%w"
    for saved in reversed(forward):
        product = f"dot_general {x}, {saved}, contracting_dims = [1] x [0] : ({MATRIX}, {MATRIX}) -> {MATRIX}"
        x = program.binary("add", x, program.add(product))
    return [x]


Shape = Callable[[Program, int], list[str]]
SHAPES: dict[str, Shape] = {shape.__name__: shape for shape in (chain, layers, wide, tape)}


def seconds(shape: Shape, ops: int) -> float:
    program = Program()
    results = shape(program, ops)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.mlir"), Path(folder, "out")
        source.write_text(program.text(results))
        return compiled.cpu_seconds(*compiled.COMMAND, "compile", source, "--arch", "gfx942", "-o", output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ops", type=int, default=10_000)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    options = parser.parse_args()
    start_up = seconds(chain, 1)
    print(f"| Program | {options.ops:,} ops | {10 * options.ops:,} ops | Ratio |\n|---|---|---|---|")
    for name in options.shapes or SHAPES:
        small, large = (seconds(SHAPES[name], ops) - start_up for ops in (options.ops, 10 * options.ops))
        print(f"| {name} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
