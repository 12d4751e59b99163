"""Compiles JAX functions ahead of time with the `pjrt-rocm` command, for which no device is needed."""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

TARGETS = ("gfx906", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1151", "gfx1201")
COMMAND = (sys.executable, "-m", "pjrt_rocm")


def cpu_seconds(*command: str | Path) -> float:
    """The user and system time of a whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def stablehlo(function: Callable[..., Any], arguments: Sequence[Any]) -> bytes:
    """The program, as portable bytecode."""
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arguments)
    return jax.export.export(jax.jit(function))(*shapes).mlir_module_serialized


def inspect(program: bytes, targets: Sequence[str]) -> list[dict[str, Any]]:
    """For each target, its kernels' resources and their assembly."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "program.mlir"), Path(folder, "program.bin")
        source.write_bytes(program)
        arguments = ["compile", str(source), "--arch", ",".join(targets), "-o", str(output)]
        subprocess.run([*COMMAND, *arguments], check=True, stdout=subprocess.DEVNULL)
        report = subprocess.run([*COMMAND, "inspect", "--json", str(output)], check=True, stdout=subprocess.PIPE)
    return list(json.loads(report.stdout)["targets"])


def fusions(program: bytes, target: str) -> str:
    """The plan's text, which has each kernel's configuration."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["compile", "-", "--arch", target, "--emit", "text", "-o", folder]
        subprocess.run([*COMMAND, *arguments], input=program, check=True)
        return Path(folder, f"{target}.fusions").read_text()
