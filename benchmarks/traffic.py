"""Counts, on simulated GPUs, the launches and the bytes of the workloads that memory or launches bound."""

import os
import sys
from typing import Any

import compiled
import jax
import numpy as np
import workloads
from workloads import BF16, normal

from pjrt_rocm import simulator

MAX_TRAFFIC = 1.2
ROWS = 1024


def cases() -> dict[str, tuple[int, tuple[Any, ...], int | None]]:
    """For each workload: the launches that it may take, its arguments, and the bytes that rows may read again."""
    matrix, labels = normal(ROWS, 1024), np.arange(64, dtype=np.int32)
    return {
        "bias_gelu": (1, (normal(ROWS, 2048, dtype=BF16), normal(2048, dtype=BF16)), ROWS * 2048 * 2),
        "softmax": (1, (matrix,), 0),
        "transpose_add": (1, (matrix, matrix), 0),
        "matrix_vector": (1, (normal(ROWS, 2048, dtype=BF16), normal(2048, dtype=BF16)), ROWS * 2048 * 2),
        "layer_norm_grad": (3, (matrix, normal(1024), matrix), matrix.nbytes),
        "cross_entropy_grad": (3, (normal(64, 32000), labels), 0),
        "column_moments": (3, (normal(4096, 512),), 0),
        "ode_scan": (3, (normal(64), normal(64)), None),
        "newton_while": (3, (normal(4096),), None),
    }


def main() -> int:
    os.environ["PJRT_ROCM_SIMULATE"] = ",".join(compiled.TARGETS)
    print(f"{'launches, traffic':22}", *(f"{target:>9}" for target in compiled.TARGETS))
    failed = False
    for name, (most_launches, arrays, read_again) in cases().items():
        # The loops keep the benchmark's trip counts. The other functions take arrays of any size.
        function, cells = workloads.WORKLOADS[name][1](read_again is None)[0], []
        for device in jax.devices("rocm"):
            arguments = jax.block_until_ready(jax.device_put(arrays, device))
            before = simulator.counters(device.id)
            results = jax.block_until_ready(jax.jit(function)(*arguments))
            used = {key: value - before[key] for key, value in simulator.counters(device.id).items()}
            least = sum(leaf.nbytes for leaf in jax.tree.leaves((arguments, results)))
            moved = used["global_bytes_read"] + used["global_bytes_written"]
            failed |= used["launches"] > most_launches
            failed |= read_again is not None and moved - read_again > MAX_TRAFFIC * least
            cells.append(f"{used['launches']}, {moved / least:.2f}")
        print(f"{name:22}", *(f"{cell:>9}" for cell in cells), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
