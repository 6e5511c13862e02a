"""Commands and functions on a cluster, whose nodes each have a temporary folder of their own."""

import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from tests.programs import REPOSITORY, is_alive, wait_until

pytestmark = pytest.mark.slow

PATTERN = {"score": {"direction": "max", "pattern": r"score: (\S+)"}}


def define(sweep, **keys):
    shutil.copytree(REPOSITORY / "tests/cluster/scripts", sweep.lab, dirs_exist_ok=True)
    space = {
        "name": sweep.name,
        "metrics": PATTERN,
        "budget": {"trials": 3, "epochs": 3},
        "search": {"sampler": "random"},
        "params": {"x": {"uniform": [0, 1]}, "steps": str(sweep.log), "gate": str(sweep.gate)},
    }
    (sweep.lab / "space.yaml").write_text(json.dumps(space | keys))


def processes(steps):
    """Each script, and the daemon that it has started in a session of its own."""
    return [psutil.Process(pid) for step in steps for pid in step["pids"]]


def survivors(sweep):
    pids = {pid for step in sweep.steps() for pid in step["pids"]}
    return [each for each in psutil.process_iter() if each.pid in pids and is_alive(each)]


def test_a_submitted_command_runs_in_each_nodes_copy_and_resumes_in_another(cluster, sweep):
    search = {"sampler": "random", "early_stopping": False}
    define(sweep, command="./run.sh --folder {checkpoint}", search=search)
    files = {
        "run.sh": '#!/bin/sh\ncat venv/notes.txt .rayignore && exec python train.py "$@"',
        # Ray alone would leave these out, and import this module in place of the library.
        "venv/notes.txt": "",
        ".rayignore": "*.py",
        "ray.py": "raise SystemExit",
        ".gitignore": "toy.py",
        ".env": "",
    }
    (sweep.lab / "venv").mkdir()
    for name, text in files.items():
        (sweep.lab / name).write_text(text)
    (sweep.lab / "run.sh").chmod(0o755)
    sweep.environment |= {"RAY_ADDRESS": cluster.url}
    sweep.gate.touch()
    with sweep.start("submit", "space.yaml", "--follow") as follower:
        copies = {Path(step["cwd"]) for step in follower.until(lambda: sweep.held(3))}
        assert {copy.relative_to(cluster.folder).parts[0] for copy in copies} == {"n1", "n2"}
        assert not [name for copy in copies for name in ("toy.py", ".env") if any(copy.glob(name))]
        sweep.run("stop", sweep.name)
        assert follower.wait() == 143, follower.output
    wait_until(lambda: not survivors(sweep))

    sweep.gate.unlink()
    sweep.lab = sweep.lab.rename(sweep.folder / "moved")
    script = sweep.lab / "train.py"
    script.write_text(f"{script.read_text()}# Edited.\n")
    assert "train.py has changed" in sweep.run("submit", "space.yaml", "--follow", code=2)
    sweep.run("submit", "space.yaml", "--follow", "--accept-changes")
    assert list(sweep.epochs().values()) == [[1, 2, 2, 3]] * 3
    assert sweep.states() == ["completed"] * 3
    configs = [file.read_text() for file in sweep.home.glob("artifacts/**/config.yaml")]
    assert any("run.sh" in text for text in configs)
    assert not [text for text in configs if "run.sh" in text and str(cluster.folder) in text]


PROGRAM = """
import json, ray, trocar
from train import train

def shifted(x, steps, gate, epochs=3):
    yield from train(x, steps, gate, epochs)

ray.init()
space = json.load(open("space.yaml")) | {"metrics": {"score": "max"}}
trocar.sweep(shifted, space.pop("params"), **space)
"""


def test_no_process_of_a_function_outlives_its_worker_or_its_driver(sweep):
    define(sweep, search={"sampler": "random", "early_stopping": False})
    program = [sys.executable, "-c", PROGRAM]
    sweep.gate.touch()
    with sweep.start(program=program) as driver:
        doomed = processes(driver.until(lambda: sweep.held(3))[:1])
        next(each for each in doomed[0].parents() if each.name().startswith("ray::")).kill()
        driver.until(lambda: not any(map(is_alive, doomed)))
        driver.until(lambda: [1, 2, 1, 2] in sweep.epochs().values())
        driver.process.kill()
        wait_until(lambda: not survivors(sweep))
    sweep.gate.unlink()
    with sweep.start(program=program) as driver:
        assert driver.wait() == 0, driver.output
    assert sweep.states() == ["completed"] * 3
    assert not survivors(sweep)


def test_torchrun_gets_its_gpus_and_a_port_and_is_stopped_whole(cluster, sweep):
    define(sweep, command="torchrun distributed.py", resources={"gpus": 2})
    sweep.gate.touch()
    with cluster.visitor("3456"), sweep.start("sweep", "space.yaml") as driver:
        driver.until(lambda: "epoch 1/3" in driver.output and "stopped" in sweep.states())
        # The other two are still held, each with two workers and their daemons.
        driver.until(lambda: len(survivors(sweep)) == 8)
        sweep.gate.unlink()
        assert driver.wait() == 0, driver.output
        assert not survivors(sweep)
    assert sorted(sweep.states()) == ["completed", "completed", "stopped"]
    ranks = [step["variables"] for step in sweep.steps() if step["epoch"] == 1]
    assert sorted(each["RANK"] for each in ranks) == [*"000111"]
    trials = {each["MASTER_PORT"]: each["CUDA_VISIBLE_DEVICES"] for each in ranks}
    assert sorted(",".join(trials.values()).split(",")) == [*"013456"]
