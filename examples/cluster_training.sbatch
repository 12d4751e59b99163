#!/usr/bin/env bash
#SBATCH --job-name=cluster-training
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --time=00:10:00
# One process for each GPU. Submit it from the checkout, with the environment that has pjrt-rocm active:
#     sbatch examples/cluster_training.sbatch [--steps N]
# Every task must see all its node's GPUs, for RCCL to use the links between them, so do not set --gpus-per-task.
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Each task expands the variables that differ between tasks.
srun --kill-on-bad-exit bash -c \
    'exec python examples/cluster_training.py --process="$SLURM_PROCID" --gpus="$SLURM_LOCALID" "$@"' task \
    --coordinator="$first_node:${PORT:-29500}" --processes="$SLURM_NTASKS" "$@"
