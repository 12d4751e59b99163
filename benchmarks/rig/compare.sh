#!/usr/bin/env bash
# Times the workloads on an NVIDIA GPU, with this compiler and with XLA's, and prints the speed-ups.
# Usage: compare.sh PYTHON [measure.py's options]. PYTHON has jax[cuda]; CUDA_HOME holds nvvm/libdevice.
set -euo pipefail
python=$1
shift
source "$(dirname "$0")/build.sh"

export CUDA_CACHE_DISABLE=1 JAX_ENABLE_COMPILATION_CACHE=false
JAX_PLATFORMS=cuda "$python" "$root/benchmarks/measure.py" --time "$work/xla.json" "$@"
on_rig "$root/benchmarks/measure.py" --time "$work/ours.json" "$@"
if [ "$*" = --models ]; then
    "$python" "$root/benchmarks/ceilings.py"
    on_rig "$root/benchmarks/products.py"
fi
"$python" "$root/benchmarks/measure.py" --compare "$work/xla.json" "$work/ours.json"
