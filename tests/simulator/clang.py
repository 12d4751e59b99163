"""Compiles OpenCL C with clang."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels")
# The flags that let code name the halves of a register.
TRUE16 = ("-Xclang", "-target-feature", "-Xclang", "+real-true16")


@functools.cache
def tool(name):
    """A program of the LLVM that the project is built with."""
    config = os.environ.get("LLVM_CONFIG") or shutil.which("llvm-config-22") or "llvm-config"
    return Path(subprocess.check_output([config, "--bindir"], text=True).strip(), name)


def run_clang(source, output, *flags):
    language = ["-x", "cl", "-cl-std=CL2.0", "-cl-no-stdinc", "-ffp-contract=off", "-O2", "-w", f"-I{KERNELS}"]
    subprocess.run([tool("clang"), *language, *flags, "-", "-o", output], input=source.encode(), check=True)


@functools.cache
def compile_source(source, target, *flags):
    """The code object for a target ID."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.hsaco")
        run_clang(source, output, "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", *flags)
        return output.read_bytes()


def compile_file(name, target, *flags):
    return compile_source((KERNELS / name).read_text(), target, *flags)


def disassemble(code):
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        return subprocess.check_output([tool("llvm-objdump"), "-d", file.name], text=True)
