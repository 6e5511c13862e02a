"""The batch script's body, with real Ray nodes and stand-ins for Slurm's commands."""

import os
import shlex
import signal

import pytest

from tests.cluster.ray_cluster import NODE, private_environment
from tests.cluster.sweeps import Sweep
from tests.programs import INFRA, program, wait_until

pytestmark = pytest.mark.slow

BATCH = ["bash", INFRA / "slurm/sweep.sbatch"]
STAND_INS = {
    # Node N gets the logical GPU N.
    "srun": """
        while [[ $1 == --* ]]; do [[ $1 == --nodelist=* ]] && node=${1#*=}; shift; done
        [[ $node == "${BROKEN_NODE:-}" ]] && set -- "$@" --no-such-option
        CUDA_VISIBLE_DEVICES=$node exec "$@" --num-gpus=1
    """,
    "scontrol": """
        if [[ $1 == show ]]; then tr , '\\n' <<<"$3"; else echo "scontrol $*"; fi
    """,
    "ray": f"""
        [[ $* == *--head* ]] && exec {shlex.quote(program("ray"))} "$@"
        exec {shlex.join(map(str, NODE))} "${{@:2}}"
    """,
}


@pytest.fixture
def sweep(home, tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash{body}")
        (tmp_path / name).chmod(0o755)
    variables = private_environment(tmp_path)
    job = {"SLURM_JOB_ID": "42", "SLURM_JOB_NODELIST": "1,2", "SLURM_CPUS_PER_TASK": "1"}
    path = {"PATH": f"{tmp_path}{os.pathsep}{variables['PATH']}"}
    return Sweep(tmp_path.name, tmp_path, home, variables | job | path)


def end_job(job):
    """Wait for the script, then signal what is left, as Slurm does. Returns the exit code."""
    code = job.wait()
    os.killpg(job.process.pid, signal.SIGTERM)
    wait_until(lambda: not job.family())
    assert "Traceback" not in job.output
    return code


def test_the_job_requeues_at_its_time_limit_and_resumes(sweep):
    sweep.gate.touch()
    with sweep.start("space.yaml", program=BATCH) as job:
        held = job.until(lambda: sweep.held(2))
        job.process.send_signal(signal.SIGUSR1)
        end_job(job)
    assert "scontrol requeue 42" in job.output
    assert sorted(step["gpus"] for step in held) == ["1", "2"]
    assert {step["home"] for step in held} == {sweep.environment["HOME"]}

    sweep.gate.unlink()
    with sweep.start("space.yaml", program=BATCH) as job:
        assert end_job(job) == 0, job.output
    assert "scontrol" not in job.output
    assert sorted(sweep.epochs().values()) == [[1, 2, 2, 3]] * 2 + [[1, 2, 3]] * 2


def test_the_job_fails_if_ray_does_not_start(sweep):
    with sweep.start("space.yaml", program=BATCH, BROKEN_NODE="1") as job:
        assert job.wait() == 1
    assert "Ray did not start on every node." in job.output
    assert "scontrol" not in job.output
