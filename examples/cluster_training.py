#!/usr/bin/env python3
"""Trains the transformer of `sharded_training.py` on the GPUs of several processes, data-parallel and fully sharded.

Start it once for each process, with the same coordinator. `cluster_training.sbatch` does so under SLURM.
"""

import argparse

import jax
import sharded_training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", required=True, metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--processes", type=int, required=True)
    parser.add_argument("--process", type=int, required=True, help="the number of this one")
    parser.add_argument("--gpus", type=int, nargs="+", required=True, help="which of its host's GPUs it uses")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()

    # No program here runs on the CPUs of several processes, so they need no network of their own.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        coordinator_address=options.coordinator,
        coordinator_bind_address=options.coordinator,
        num_processes=options.processes,
        process_id=options.process,
        local_device_ids=options.gpus,
        cluster_detection_method="deactivate",
    )
    devices = jax.devices("rocm")
    if sharded_training.model.BATCH % len(devices):
        parser.error(f"a batch of {sharded_training.model.BATCH} cannot be shared by {len(devices)} GPUs")
    for strategy in ("data-parallel", "fully sharded"):
        state, losses = sharded_training.train(devices, strategy, options.steps)
        if options.process == 0:
            held = sharded_training.bytes_on_each_device(state)
            print(f"{strategy:16} {held:7} bytes on each of {len(devices)}; loss", *(f"{loss:.3f}" for loss in losses))


if __name__ == "__main__":
    main()
