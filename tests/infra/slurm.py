"""`sbatch --test-only`, against a real Slurm controller with two imaginary GPU nodes."""

import socket
import tempfile
from pathlib import Path

from tests.programs import namespaces, program, search_path, succeed

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
MailProg=/bin/true
SelectType=select/cons_tres
GresTypes=gpu
# Nodes that are thought to be asleep can be allocated without a slurmd.
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=600
NodeName=DEFAULT CPUs=64 RealMemory=500000 Gres=gpu:4 State=CLOUD
NodeName=n1 NodeAddr=127.0.0.11
NodeName=n2 NodeAddr=127.0.0.12
PartitionName=all Nodes=ALL Default=YES
"""

SUBMIT = """
set -e
ip link set lo up
# Slurm resolves no address at all while 127.0.0.1 is the machine's only one.
ip address add 127.0.0.2/8 dev lo
mungekey --keyfile=key
munged --force --socket="$PWD/munge" --key-file="$PWD/key" \\
  --pid-file="$PWD/pid" --seed-file="$PWD/seed" --log-file="$PWD/log"
slurmctld -D 2>slurmctld.log &
until scontrol ping 2>/dev/null | grep -q UP; do
  kill -0 $! || { cat slurmctld.log; exit 1; }
  sleep 0.2
done
sbatch --test-only "$0" demo
"""


def dry_run(script):
    """The controller listens on every interface, so it gets a network of its own."""
    for name in ("ip", "munged", "sbatch", "slurmctld"):
        program(name)
    apart = namespaces("--net", "--pid", "--fork", "--kill-child")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "slurm.conf")
        config.write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
        variables = {"PATH": search_path(), "SLURM_CONF": str(config)}
        return succeed(*apart, "bash", "-c", SUBMIT, script, env=variables, cwd=folder)
