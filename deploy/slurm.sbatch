#!/bin/bash
# Starts Ray, with a token, on every node of a Slurm allocation, and denoises an archive on it:
#
#     source .venv/bin/activate
#     sbatch --nodes 8 --time 12:00:00 deploy/slurm.sbatch ARCHIVE -o OUT --dicom
#
# The arguments are those of `quietct denoise`. If the time runs out, submit the same line again.
#
#SBATCH --job-name=quietct
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled: RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
# Ray's record of past tasks would grow without end.
export RAY_task_events_report_interval_ms=0

# Runs on each node. Ray's folder is world-writable, so it goes inside a private one. That is also
# its HOME, where ray_bootstrap_config.yaml keeps Ray from asking cloud metadata addresses.
start_ray() {
    set -eu
    local home=/tmp/quietct-$SLURM_JOB_ID
    mkdir -m 700 "$home"
    # shellcheck disable=SC2064
    trap "rm -rf $home" EXIT
    echo '{}' > "$home/ray_bootstrap_config.yaml"
    ln -s "$HOME/.aws" "$HOME/.cache" "$home"
    HOME=$home ray start --block --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus=0 \
        --object-store-memory=1000000000 "$@" >&2
}
export -f start_ray

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
on_node() { srun --nodes=1 --ntasks=1 --nodelist="$1" bash -c 'start_ray "$@"' bash "${@:2}" & }

on_node "${nodes[0]}" --head --port=$port --include-dashboard=false \
    --temp-dir="/tmp/quietct-$SLURM_JOB_ID/ray"
for _ in {1..120}; do
    ray health-check --address="$address" 2> /dev/null && break
    sleep 1
done
# The others join the run as they come up.
for node in "${nodes[@]:1}"; do
    on_node "$node" --address="$address"
done

# This script runs on the first node. Slurm ends Ray's steps when it returns.
quietct denoise "$@" --address "$address" --state "/tmp/quietct-$SLURM_JOB_ID/state"
