"""Builds a HIP kernel with clang, and calls it from JAX, with a gradient. `CLANG` names the compiler."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

EPSILON = np.float32(1e-5)


def hip_library() -> str:
    """The HIP that the plugin uses, which may be the simulator. A handler has to use the same."""
    command = [sys.executable, "-m", "pjrt_rocm", "doctor", "--json", "--no-self-test"]
    return str(json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["hip"]["path"])


def build(folder: Path) -> ctypes.CDLL:
    compiler = os.environ.get("CLANG") or shutil.which("clang++-22") or "clang++"
    targets = sorted({f"--offload-arch={device.compute_capability}" for device in jax.devices("rocm")})
    options = ["-O2", "-std=c++17", "-shared", "-fPIC", "-mcode-object-version=5"]
    without_rocm = ["-nogpuinc", "-nogpulib", "-no-hip-rt", "-fhip-new-launch-api"]
    source = Path(__file__).with_suffix(".hip")
    library = folder / "rms_norm.so"
    inputs = ["-isystem", jax.ffi.include_dir(), str(source), f"-Wl,{hip_library()}"]
    subprocess.run([compiler, *options, *without_rocm, *targets, *inputs, "-o", str(library)], check=True)
    return ctypes.CDLL(str(library))


def call(target: str, x: jax.Array, *others: jax.Array) -> jax.Array:
    function = jax.ffi.ffi_call(target, jax.ShapeDtypeStruct(x.shape, x.dtype), vmap_method="broadcast_all")
    return function(x, *others, epsilon=EPSILON)


@jax.custom_vjp
def rms_norm(x: jax.Array) -> jax.Array:
    return call("rms_norm", x)


rms_norm.defvjp(lambda x: (rms_norm(x), x), lambda x, dy: (call("rms_norm_gradient", x, dy),))


def plain_rms_norm(x: jax.Array) -> jax.Array:
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = build(Path(folder))
    jax.ffi.register_ffi_target("rms_norm", jax.ffi.pycapsule(library.RmsNorm), platform="ROCM")
    jax.ffi.register_ffi_target("rms_norm_gradient", jax.ffi.pycapsule(library.RmsNormGradient), platform="ROCM")

    for device in jax.devices("rocm"):
        x, dy = jax.device_put(tuple(np.random.default_rng(0).standard_normal((2, 5, 200), np.float32)), device)
        y, pull_back = jax.vjp(jax.jit(rms_norm), x)
        plain_y, plain_pull_back = jax.vjp(plain_rms_norm, x)
        errors = abs(y - plain_y).max(), abs(pull_back(dy)[0] - plain_pull_back(dy)[0]).max()
        print(
            f"{device.compute_capability}: the values are off by {errors[0]:.1e}, and the gradients by {errors[1]:.1e}"
        )


if __name__ == "__main__":
    main()
