# Starts Ray in a Slurm job and runs `trocar submit --here "$@"` on it, requeueing at the time limit.
# `python` holds the words that start Python. `trocar_secrets` may name a file of variables.
set -euo pipefail
: "${python:?}"
[[ ! ${trocar_secrets:=} ]] || . "$trocar_secrets"

# A token for this job alone. Slurm stores only the environment that the job was submitted with.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0 PYTHONUNBUFFERED=1
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

# `ray stop`, and so `ray symmetric-run`, would also kill your other jobs on a shared node. For
# their sake too, every port is left to the system.
ray=(-m ray.scripts.scripts start --block --object-store-memory=200000000
  --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

# Slurm sends SIGTERM to all processes at once. The head blocks it, so that the driver is not left
# waiting for it. Only this file in its HOME stops it from probing cloud metadata addresses.
head='
import os, pathlib, signal, site, socket, sys
_, home, *words = sys.argv
os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home)
pathlib.Path(home, "ray_bootstrap_config.yaml").write_text("{}")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
port = socket.create_server(("", 0)).getsockname()[1]
os.execv(sys.executable, [sys.executable, "-P", *words, f"--ray-client-server-port={port}"])'

# Ray gives a node's helpers a fixed 15 s to start, which a busy machine or a cold network disk can
# miss. So each node has four tries.
# Each task is one node of Ray's. Its failure ends the job only in its first ten minutes.
# shellcheck disable=SC2317
worker() {
  scratch=$(mktemp -d /tmp/trocar.XXXXXX)
  trap 'rm -rf "$scratch"' EXIT
  trap 'exit 0' TERM HUP
  IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES/NoDevFiles/}"
  for _ in 1 2 3 4; do
    "$@" --temp-dir="$scratch" ${gpus:+"--num-gpus=${#gpus[@]}"} >/dev/null &
    ! wait $! && ((SECONDS < 600)) || return 0
  done
  return 1
}

joined='
import ray, sys, time
ray.init(logging_level="ERROR")
while len(ray.nodes()) <= int(sys.argv[1]): time.sleep(0.5)'

# Slurm's list of tasks looks like 2(x3),1.
tasks=$(($(sed 's/(x/*(/g; s/,/+/g' <<<"$SLURM_TASKS_PER_NODE")))
# In /tmp, because Ray's socket paths must stay under about 100 bytes.
scratch=$(mktemp -d /tmp/trocar.XXXXXX)
daemons=() signal='' code=1
trap 'signal=USR1' USR1 # The time limit is near.
trap 'signal=TERM' TERM # Cancelled, pre-empted, or another node has failed.
set +e

fact() { scontrol show job "$SLURM_JOB_ID" | sed -n "s/.* $1=\($2\).*/\1/p"; }
ended() { ! kill -0 "$1" 2>/dev/null; }
ends_within() { timeout "$1" tail --pid="$2" --sleep-interval=0.1 --follow /dev/null; }

# Wait up to $1 seconds for a command to succeed, unless a signal comes or Ray ends.
await() {
  local deadline=$((SECONDS + $1)) daemon
  until "${@:2}"; do
    for daemon in "${daemons[@]}"; do ! ended "$daemon" || return; done
    [[ ! $signal ]] && ((SECONDS < deadline)) || return
    { sleep 0.5; } 2>/dev/null
  done
}

start_ray() {
  local try
  for try in 1 2 3 4; do
    "${python[@]}" -c "$head" "$scratch" "${ray[@]}" --temp-dir="$scratch" \
      --head --port=0 --num-cpus=0 --num-gpus=0 --include-dashboard=false >/dev/null &
    daemons=($!)
    disown
    await 600 test -s "$scratch/ray_current_cluster" && break
    [[ ! $signal ]] && ended "${daemons[0]}" && ((try < 4)) || return
  done
  RAY_ADDRESS=$(<"$scratch/ray_current_cluster")
  export RAY_ADDRESS
  local cpus=${SLURM_CPUS_PER_TASK:-}
  srun --export=ALL --kill-on-bad-exit --wait=0 --quiet ${cpus:+"--cpus-per-task=$cpus"} \
    bash -c "$(declare -f worker); worker \"\$@\"" worker "${python[@]}" "${ray[@]}" \
    --address="$RAY_ADDRESS" ${cpus:+"--num-cpus=$cpus"} &
  daemons+=($!)
  "${python[@]}" -c "$joined" "$tasks" 2>/dev/null &
  await 600 ended $! && wait $!
}

if start_ray; then
  "${python[@]}" -m trocar submit --here --note "$SLURM_JOB_ID" "$(fact StdOut '.*')" "$@" &
  driver=$!
  if ! await 999999999 ended $driver; then
    [[ $signal ]] || { sleep 2; } 2>/dev/null # Slurm may have signalled the tasks first.
    # After its own SIGTERM, Slurm usually allows 30 s. A second one would cut the driver short.
    if [[ $signal == TERM ]]; then seconds=10; else seconds=120 && kill $driver; fi
    ends_within "$seconds" $driver || kill -KILL $driver
  fi
  wait $driver
  code=$?
  [[ $signal ]] || ((code < 128 || code == 143)) || { echo "Ray or the driver has failed." && code=1; }
elif [[ ! $signal ]]; then
  echo "Ray did not start on every node."
fi

# End the tasks, unless Slurm has. It would log SIGTERM as an error.
[[ $signal == TERM ]] || timeout 5 scancel --quiet --signal=HUP "$SLURM_JOB_ID"
kill -KILL "${daemons[0]}" 2>/dev/null
# This driver may have been killed, or an earlier one with its node.
((code == 0 || code == 2)) || "${python[@]}" -m trocar submit --here --close "$@"
ends_within 5 "${daemons[-1]}"
rm -rf "$scratch"

[[ $signal == USR1 ]] && ((code != 0 && code != 3)) && scontrol requeue "$SLURM_JOB_ID" && exit
# Slurm counts a restart as soon as it has decided on one, which it may yet do for a pre-emption.
if (($(fact Restarts '[0-9]*') == ${SLURM_RESTART_COUNT:-0})); then
  [[ $(fact PreemptTime '[0-9]') ]] || rm -f "$trocar_secrets"
  echo "The job ends with exit code $code."
fi
exit "$code"
