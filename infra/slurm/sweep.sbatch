#!/usr/bin/env bash
# Run a sweep on several nodes, requeueing at the time limit until it is done.
# Usage: sbatch [SBATCH OPTIONS] sweep.sbatch SPACE [KEY=VALUE ...]
#SBATCH --job-name=trocar
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=trocar-%j.log
set -euo pipefail

# A token for this job alone. It lives in the environment, which other users cannot read.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# Slurm signals all of Ray at once, so a node that tried to drain would only wait to be killed.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

# Slurm ends these steps with the job. `ray stop`, and so `ray symmetric-run`, would also kill
# your other jobs on a shared node. For their sake too, every port is left to the system.
run_ray() {
  # In /tmp, because Ray's socket paths must stay under about 100 bytes.
  scratch=${1:-$(mktemp -d /tmp/trocar.XXXXXX)}
  trap 'rm -rf "$scratch"' EXIT
  # Only this file in its HOME stops Ray from probing cloud metadata addresses.
  echo '{}' >"$scratch/ray_bootstrap_config.yaml"
  export TROCAR_USER_HOME=$HOME PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local}
  HOME=$scratch ray start --block --temp-dir="$scratch" --num-cpus="$SLURM_CPUS_PER_TASK" \
    --object-store-memory=200000000 --min-worker-port=0 --max-worker-port=0 \
    --dashboard-agent-listen-port=0 "${@:2}" >/dev/null
}

start_node() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL \
    bash -c "$(declare -f run_ray); run_ray \"\$@\"" run_ray "${@:2}" &
  steps+=($!)
}

# Wait up to ten minutes for a command to succeed, but not for a node whose Ray has failed.
await() {
  local deadline=$((SECONDS + 600)) step
  until "$@"; do
    for step in "${steps[@]}"; do
      if ! kill -0 "$step" 2>/dev/null || ((SECONDS > deadline)); then
        echo "Ray did not start on every node." >&2
        exit 1
      fi
    done
    sleep 2
  done
}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
steps=()

# This script runs on the first node, so it sees the address that the head writes down.
head_scratch=$(mktemp -d /tmp/trocar.XXXXXX)
free_port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
start_node "${nodes[0]}" "$head_scratch" \
  --head --port=0 --include-dashboard=false --ray-client-server-port="$free_port"
await test -s "$head_scratch/ray_current_cluster"
RAY_ADDRESS=$(<"$head_scratch/ray_current_cluster")
export RAY_ADDRESS

for node in "${nodes[@]:1}"; do
  start_node "$node" "" --address="$RAY_ADDRESS"
done
await python -c "import ray; ray.init(logging_level='ERROR'); exit(len(ray.nodes()) < ${#nodes[@]})"

trocar sweep "$@" &
driver=$!
# Five minutes before the time limit. The requeued job runs the same command, which resumes.
trap 'kill "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
# Cancelled or pre-empted: Slurm signals the driver too, which needs a moment to close its runs.
trap 'wait "$driver"; exit' TERM
wait "$driver"
