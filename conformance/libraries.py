"""Runs programs in other libraries, from `library_programs/`, and compares their results with the CPU's."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np
import runner
from comparison import tree_mismatch
from library_programs import checkpoints, dynamics, generation, networks, samplers

# Each program runs many dependent steps in f32, and each step builds on the rounding of the one before.
TOLERANCE = 1e-3

Program = Callable[[], object]


def results(program: Program) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in jax.tree.leaves(program())]


def results_on_the_cpu(program: Program) -> list[np.ndarray]:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    return results(program)


def check(program: Program) -> str | None:
    # Libraries choose their code by the devices that JAX has, so the reference comes from a process with no GPU.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        want = process.submit(results_on_the_cpu, program).result()
    return tree_mismatch(results(program), want, TOLERANCE)


def work(journal: runner.Journal) -> None:
    jax.config.update("jax_platforms", "rocm,cpu")
    # A sharded checkpoint takes two devices.
    if (simulated := os.environ.get("PJRT_ROCM_SIMULATE")) and "," not in simulated:
        os.environ["PJRT_ROCM_SIMULATE"] = f"{simulated},{simulated}"
    modules = (networks, dynamics, samplers, checkpoints, generation)
    journal.run((program.__name__, partial(check, program)) for module in modules for program in module.PROGRAMS)


if __name__ == "__main__":
    runner.main(runner.arguments(__doc__), work)
