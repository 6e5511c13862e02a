"""Slurm on a rig: a login node with the controller, and two nodes with four logical GPUs each."""

from tests.programs import program, wait_until

CONFIG = """
ClusterName=rig
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
# A requeued job waits until its last run's credential has expired.
AuthInfo=cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=n[1-2] CPUs=64 RealMemory=500000 Gres=gpu:4
PartitionName=usual Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, hosts):
        self.folder = hosts.folder / "slurm"
        self.folder.mkdir()
        (self.folder / "slurm.conf").write_text(CONFIG.format(folder=self.folder))
        (self.folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-3]\n")
        hosts.environment["SLURM_CONF"] = str(self.folder / "slurm.conf")
        self.login, self.nodes = hosts.add("login"), {n: hosts.add(n) for n in ("n1", "n2")}
        self.login.succeed(program("mungekey"), f"--keyfile={self.folder}/key")
        self._start(self.login, "slurmctld")
        for node in self.nodes.values():
            self.boot(node)

    def boot(self, node):
        for gpu in range(4):
            node.succeed("mknod", f"/run/gpu{gpu}", "c", "1", "3")
        self._start(node, "slurmd")
        state = ["sinfo", "--noheader", f"--nodes={node.name}", "--format=%t"]
        wait_until(lambda: self.login.run(*state).stdout == "idle\n")

    def _start(self, host, daemon):
        host.succeed("mkdir", "/run/munge", "/tmp/state", "/tmp/spool")
        own = ["--seed-file=/run/munge/seed", "--log-file=/run/munge/log"]
        host.succeed(program("munged"), "--force", f"--key-file={self.folder}/key", *own)
        host.succeed(program(daemon))

    def job(self, field):
        """A field of the latest job, by its name for `squeue --Format`."""
        words = ["--noheader", "--states=all", "--partition=usual", "--sort=-i"]
        lines = self.login.succeed("squeue", *words, f"--Format={field}:200")
        return lines.partition("\n")[0].strip()

    def describe(self):
        """The queue, what the nodes run, and the end of the controller's log."""
        lines = [self.login.run(*words).stdout for words in (["squeue"], ["sinfo", "--long"])]
        up = (node for node in self.nodes.values() if node._init)
        lines += [node.run("ps", "axo", "etimes,time,args:150").stdout for node in up]
        return "\n".join(lines) + (self.folder / "controller.log").read_text()[-2000:]

    def stored(self):
        """All that the controller and the nodes have on disk, with the jobs' scripts."""
        places = [self.login.path("/tmp/state"), self.folder]
        places += [node.path("/tmp/spool") for node in self.nodes.values()]
        files = [file for place in places for file in place.rglob("*") if file.is_file()]
        return "".join(file.read_text("latin-1") for file in files)
