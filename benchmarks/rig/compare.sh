#!/usr/bin/env bash
# Times the workloads on an NVIDIA GPU, with this compiler and with XLA's, and prints the speed-ups.
# Usage: compare.sh PYTHON [measure.py's options]. PYTHON has jax[cuda]; CUDA_HOME holds nvvm/libdevice.
set -euo pipefail
python=$1
shift
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$root/target/rig

cargo build --release --locked --manifest-path="$root/Cargo.toml" --target-dir="$work" \
    --package=pjrt-rocm --package=pjrt-rocm-rig --features=pjrt-rocm/nvptx
rm -rf "$work/python"
cp -r "$root/python" "$work/python"
cp --remove-destination "$work/release/libpjrt_rocm.so" "$work/python/pjrt_rocm/"

export CUDA_CACHE_DISABLE=1 JAX_ENABLE_COMPILATION_CACHE=false
JAX_PLATFORMS=cuda "$python" "$root/benchmarks/measure.py" --time "$work/xla.json" "$@"
PYTHONPATH=$work/python PJRT_ROCM_HIP_LIBRARY=$work/release/libpjrt_rocm_rig.so JAX_PLATFORMS=rocm \
    "$python" "$root/benchmarks/measure.py" --time "$work/ours.json" "$@"
if [ "$*" = --models ]; then
    "$python" "$root/benchmarks/ceilings.py"
    PYTHONPATH=$work/python PJRT_ROCM_HIP_LIBRARY=$work/release/libpjrt_rocm_rig.so JAX_PLATFORMS=rocm \
        "$python" "$root/benchmarks/products.py"
fi
"$python" "$root/benchmarks/measure.py" --compare "$work/xla.json" "$work/ours.json"
