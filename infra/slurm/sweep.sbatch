#!/usr/bin/env bash
# Run a sweep on whole nodes, requeueing at the time limit until it is done.
# Usage: sbatch [SBATCH OPTIONS] sweep.sbatch SPACE [KEY=VALUE ...] [--report] [--promote NAME]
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

python=(python -P)
package=$("${python[@]}" -c 'import trocar; print(trocar.__path__[0])')
. "$package/execution/jobs/slurm.sh"
