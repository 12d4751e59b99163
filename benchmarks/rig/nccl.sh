#!/usr/bin/env bash
# Checks the RCCL transport on an NVIDIA GPU, through NCCL, which has the same ABI. Two ranks share the one GPU.
# Usage: nccl.sh PYTHON [LIBNCCL]. PYTHON has jax; CUDA_HOME holds nvvm/libdevice.
set -euo pipefail
python=$1
source "$(dirname "$0")/build.sh"

PJRT_ROCM_RCCL_LIBRARY=${2:-libnccl.so.2} on_rig "$root/benchmarks/rig/nccl.py"
