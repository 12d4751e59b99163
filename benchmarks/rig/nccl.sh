#!/usr/bin/env bash
# Checks the RCCL transport on an NVIDIA GPU, through NCCL, which has the same ABI. Two ranks share the one GPU.
# Usage: nccl.sh PYTHON [LIBNCCL]. PYTHON has jax; CUDA_HOME holds nvvm/libdevice.
set -euo pipefail
python=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$root/target/rig

cargo build --release --locked --manifest-path="$root/Cargo.toml" --target-dir="$work" \
    --package=pjrt-rocm --package=pjrt-rocm-rig --features=pjrt-rocm/nvptx
rm -rf "$work/python"
cp -r "$root/python" "$work/python"
cp --remove-destination "$work/release/libpjrt_rocm.so" "$work/python/pjrt_rocm/"

PYTHONPATH=$work/python PJRT_ROCM_HIP_LIBRARY=$work/release/libpjrt_rocm_rig.so \
    PJRT_ROCM_RCCL_LIBRARY=${2:-libnccl.so.2} "$python" "$root/benchmarks/rig/nccl.py"
