"""Sweeps as jobs of a real Slurm, on two nodes."""

import itertools
import re
import shlex
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster.sweeps import Sweep
from tests.hosts.rig import rig
from tests.hosts.slurm import Slurm
from tests.programs import INFRA, wait_until

pytestmark = pytest.mark.slow

SECRETS = {
    name: f"the 'value' of {name.lower()}"
    for name in (
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AZURE_STORAGE_ACCOUNT_KEY",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "MLFLOW_TRACKING_PASSWORD",
        "RAY_AUTH_TOKEN",
    )
}
LATE_NODE = re.compile(r"Traceback.*\n(  .*\n)+Exception: The current node timed out")
"""Ray's own, before a node is started again."""
NUMBERS = itertools.count()
TWO_NODES = ["--slurm", "resources.cpus=1", "--sbatch=--nodes=2"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("cluster")) as hosts:
        (user := hosts.folder / "user").mkdir()
        hosts.environment["HOME"] = str(user)
        yield Slurm(hosts)


class User(Sweep):
    """Types on the login node."""

    def __init__(self, slurm, name):
        self.slurm, shared = slurm, slurm.folder.parent
        (shared / name).mkdir()
        super().__init__(name, shared / name, shared / "home", {})

    def run(self, *words, code=0, program="trocar", **variables):
        variables = {"TROCAR_HOME": self.home} | variables
        done = self.slurm.login.run(program, *words, env=variables, cwd=self.lab)
        assert done.returncode == code, done.stdout
        assert "Traceback" not in LATE_NODE.sub("", done.stdout)
        return done.stdout

    def job_log(self):
        return "".join(file.read_text() for file in self.lab.glob("trocar-*.log"))

    def run_states(self):
        """Of the sweep's runs in the home's own MLflow."""
        query = "select status from runs join tags using (run_uuid) where key = ? and value = ?"
        # It is empty while its tables are being created.
        if not ((file := self.home / "mlflow.db").exists() and file.stat().st_size):
            return []
        with closing(sqlite3.connect(file, timeout=60)) as database:
            return [state for (state,) in database.execute(query, ("trocar.sweep", self.name))]

    def wait_for_trials(self, begun):
        """Until this many second epochs have begun, and the last two are RUNNING in MLflow."""

        def are_held():
            assert self.slurm.job("State") in ("PENDING", "RUNNING", "COMPLETING")
            return sum(step["epoch"] == 2 for step in self.steps()) >= begun and self.held(2)

        wait_until(lambda: are_held() and self.run_states().count("RUNNING") == 3)

    def secrets_files(self):
        return list(self.folder.parent.glob("user/.trocar/*"))


@pytest.fixture
def user(slurm):
    user = User(slurm, f"sweep-{next(NUMBERS)}")
    user.gate.touch()
    yield user
    print(user.job_log(), slurm.describe())
    slurm.login.run("scancel", "--me")


@pytest.mark.parametrize(
    ("words", "asked"),
    [
        ("", "cpu=32,mem=128G,node=1 4 gres:gpu:1 N/A"),
        ("resources.gpus=0 resources.concurrency=3", "cpu=12,mem=48G,node=1 3 N/A N/A"),
        (
            "'resources={gpus: 0.5, cpus: 3, concurrency: 3}'",
            "cpu=12,mem=48G,node=1 2 gres:gpu:1 N/A",
        ),
        ("--sbatch '-N2 --gres=gpu:3 -c5 --mem=1G'", "cpu=10,mem=2G,node=2 2 N/A gres:gpu:3"),
    ],
)
def test_the_job_asks_for_the_spaces_resources(slurm, user, words, asked):
    script = user.run("submit", "space.yaml", "--slurm", "--dry-run", *shlex.split(words))
    (user.lab / "job").write_text(script)
    user.run("--hold", "job", program="sbatch")
    facts = map(slurm.job, ["tres-alloc", "NumTasks", "tres-per-task", "tres-per-node"])
    assert re.sub(r",billing=\d+", "", " ".join(facts)) == asked


def test_a_wrong_option_is_one_line_and_leaves_no_secret(user):
    output = user.run("submit", "space.yaml", "--slurm", "--sbatch=-pnone", code=2, **SECRETS)
    assert "invalid partition specified: none" in output
    assert len(output.splitlines()) == 1
    assert not user.secrets_files()


LATE_HELPER = """
import os, sys, time
if sys.orig_argv[2:] and sys.orig_argv[2].endswith("dashboard/agent.py"):
    late = f"{os.path.dirname(__file__)}/late-{os.environ.get('SLURM_STEP_ID')}"
    if not os.path.exists(late):
        open(late, "w").close()
        time.sleep(16)
"""


def test_late_nodes_start_again_and_scancel_leaves_no_run_running(slurm, user):
    (site := user.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(LATE_HELPER)
    assert "n[1-2]" in user.run("--test-only", INFRA / "slurm/sweep.sbatch", program="sbatch")
    small = ["--gpus-per-node=0", "--cpus-per-task=1", "--mem=2G"]
    user.run(*small, INFRA / "slurm/sweep.sbatch", "space.yaml", program="sbatch", PYTHONPATH=site)
    wait_until(lambda: user.job_log().count("node timed out during startup") >= 2)
    user.wait_for_trials(2)
    slurm.login.succeed("scancel", slurm.job("JobID"))
    wait_until(lambda: slurm.job("State") == "CANCELLED")
    assert user.run_states() == ["KILLED"] * 3
    assert "\nStopped." in user.run("follow", user.name, code=143)
    assert not [path for node in slurm.nodes.values() for path in node.path("/tmp").glob("trocar*")]


APPTAINER = """#!/bin/sh
echo "$*" >>containers
while [ "$1" != python ]; do shift; done
exec "$@"
"""


def test_a_job_in_an_image_promotes_into_a_bucket(slurm, user):
    """Apptainer is a stand-in, since the real one needs rights that CI may lack."""
    (user.lab / "apptainer").write_text(APPTAINER)
    (user.lab / "apptainer").chmod(0o755)
    (image := user.lab / "my image.sif").touch()
    tiny = ["budget.trials=1", "budget.epochs=1", "resources.gpus=0", "resources.cpus=1"]
    job = ["--slurm", "--image", image.name, "--promote", "my model", "--follow"]
    path = f"{user.lab}:{slurm.login.rig.environment['PATH']}"
    bucket = slurm.login.rig.bucket()
    home = f"{bucket.url}/home"
    log = user.run("submit", "demo", *tiny, *job, PATH=path, TROCAR_HOME=home, **bucket.variables)
    assert "had already ended" in user.run("stop", "demo", "--home", home, **bucket.variables)
    assert bucket.variables["AWS_SECRET_ACCESS_KEY"] not in slurm.stored() + log
    assert "Version 1 is the champion of my model." in log
    containers = (user.lab / "containers").read_text()
    assert f"exec --bind={user.lab} " in containers
    for command in ("-m ray.scripts.scripts start", "-m trocar submit"):
        assert f"{image} python -P {command}" in containers


def test_a_job_outlasts_its_time_limit_pre_emption_and_a_failed_node(slurm, user):
    user.run("submit", "space.yaml", *TWO_NODES, **SECRETS)
    user.wait_for_trials(2)
    assert "already submitted" in user.run("submit", "space.yaml", "--slurm", code=2)
    note = f"sweeps/{user.name}/job.json"
    (copy := user.folder / "copy" / note).parent.mkdir(parents=True)
    copy.write_bytes((user.home / note).read_bytes())
    assert "knows no job" in user.run("stop", user.name, "--home", user.folder / "copy", code=2)
    assert {(step["gpus"], step["home"]) for step in user.steps()} == {
        ("0", slurm.login.rig.environment["HOME"])
    }
    (file,) = user.secrets_files()
    assert file.stat().st_mode & 0o077 == 0
    workers = [p for n in slurm.nodes.values() for p in n.processes() if p.name() == "raylet"]
    assert len(workers) == 3
    for worker in workers:
        assert SECRETS.items() - worker.environ().items() == {*list(SECRETS.items())[-1:]}
    token, stored = worker.environ()["RAY_AUTH_TOKEN"], slurm.stored()
    assert "SLURM_CONF=" in stored
    assert "#SBATCH" in stored

    # The time limit comes, and the driver dies before it has stopped.
    (driver,) = (p for p in slurm.nodes["n1"].processes() if "--note" in p.cmdline())
    driver.suspend()
    slurm.login.succeed("scancel", "--batch", "--signal=USR1", slurm.job("JobID"))
    pending = f"ShdPnd:\t{1 << signal.SIGTERM - 1:016x}"
    wait_until(lambda: pending in Path(f"/proc/{driver.pid}/status").read_text())
    driver.kill()
    wait_until(lambda: slurm.job("State") == "PENDING")
    assert user.run_states() == ["KILLED"] * 3
    user.wait_for_trials(4)

    slurm.login.succeed("sbatch", "-purgent", "-N2", "--exclusive", "--wrap=sleep 600")
    wait_until(lambda: slurm.job("State") == "PENDING")
    assert user.run_states() == ["KILLED"] * 3
    slurm.login.succeed("scancel", "--partition=urgent")
    user.wait_for_trials(6)

    node = slurm.nodes[slurm.job("BatchHost")]
    node.power_off()
    slurm.login.succeed("scontrol", "update", f"node={node.name}", "state=down", "reason=dead")
    wait_until(lambda: slurm.job("State") == "PENDING")
    assert user.run_states() == ["RUNNING"] * 3
    user.run("stop", user.name)
    assert user.run_states() == ["KILLED"] * 3
    assert not user.secrets_files()

    node.power_on()
    slurm.boot(node)
    user.run("submit", "space.yaml", "--slurm", "resources.concurrency=2", "--report", **SECRETS)
    user.wait_for_trials(8)
    assert {step["gpus"] for step in user.steps()[-2:]} == {"0", "1"}
    user.gate.unlink()
    log = user.run("follow", user.name)

    assert user.job_log().count(f"Resuming {user.name}") == 3
    assert "error" not in log
    assert sorted(user.epochs().values()) == [[1, 2, 2, 2, 2, 3]] * 2 + [[1, 2, 3]] * 2
    assert user.run_states() == ["FINISHED"] * 5
    assert (user.home / "reports" / user.name / "report.html").exists()
    stored += user.job_log()
    stored += "".join(f.read_text("latin-1") for f in user.home.rglob("*") if f.is_file())
    assert not [text for text in (token, *map(str.lower, SECRETS)) if text in stored]
    assert not user.secrets_files()
