"""The CPU time to compile a 784-512-256-10 MLP's SGD step at batch 128 for gfx942, beside IREE's."""

import itertools
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import compiled
import jax
import jax.numpy as jnp
from iree.compiler.tools.binaries import find_tool

WIDTHS, BATCH, REPEATS = (784, 512, 256, 10), 128, 3


def loss(layers: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, WIDTHS[-1])).sum(-1).mean()


def step(layers: Any, x: jax.Array, labels: jax.Array) -> Any:
    return jax.tree.map(lambda value, gradient: value - 0.1 * gradient, layers, jax.grad(loss)(layers, x, labels))


def median_seconds(*command: str) -> float:
    return statistics.median(compiled.cpu_seconds(*command) for _ in range(REPEATS))


def main() -> int:
    def array(*shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype)

    layers = [(array(m, n), array(n)) for m, n in itertools.pairwise(WIDTHS)]
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "step.mlir"), f"{folder}/step.bin"
        source.write_bytes(compiled.stablehlo(step, (layers, array(BATCH, WIDTHS[0]), array(BATCH, dtype=jnp.int32))))
        ours = median_seconds(*compiled.COMMAND, "compile", str(source), "--arch", "gfx942", "-o", output)
        flags = ["--iree-input-type=stablehlo", "--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"]
        theirs = median_seconds(find_tool("iree-compile"), *flags, str(source), "-o", output)
    print(f"pjrt-rocm {ours:.2f} CPU-s, IREE {theirs:.2f} CPU-s: {ours / theirs:.2f} of IREE's time")
    return int(ours > theirs / 5)


if __name__ == "__main__":
    sys.exit(main())
