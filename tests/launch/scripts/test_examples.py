"""Training scripts in the styles of real ones, swept as they are."""

import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import trocar
from tests.programs import REPOSITORY, is_alive, succeed, wait_until

pytestmark = pytest.mark.slow

EXAMPLES = REPOSITORY / "examples"
SMALL = ["budget.trials=2", "budget.epochs=3", "search.first_rung=1", "search.reduction=2"]
ALONE = ["resources.concurrency=1", "resources.gpus=0"]


def running_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (Path(process.cwd()) == folder and is_alive(process))
    return found


def sources(folder):
    return {path for path in folder.rglob("*") if "__pycache__" not in path.parts}


def kill_and_resume(lab, example, good, bad, *overrides):
    """Kill the driver while the second trial starts. Returns the first's curve, and the folder."""
    folder = shutil.copytree(example, lab.folder / "example")
    before = sources(folder)
    assert "trocar" not in (folder / "train.py").read_text()
    words = ["sweep", folder / "space.yaml", "name=toy", f"search.start=[{good}, {bad}]"]
    words += [*SMALL, *ALONE, *overrides]

    driver = lab.start(*words)
    second = lab.home / "sweeps/toy/trials/0001"
    wait_until(lambda: driver.poll() is not None or (second.exists() and running_in(folder)))
    assert driver.poll() is None, driver.output.read_text()
    for process in running_in(folder):
        process.suspend()  # So that it cannot end by itself.
    driver.kill()
    wait_until(lambda: not running_in(folder), 60)
    survived = lab.record().trials[0].history

    lab.run(*words)
    record = lab.record()
    assert survived
    assert record.trials[0].history[: len(survived)] == survived
    assert [trial["state"] for trial in lab.status()["trials"]] == ["completed", "stopped"]
    assert record.trials[0].epochs == 3
    assert not running_in(folder)
    assert sources(folder) == before
    lab.assert_mirrored()
    objective = record.goal.objective
    assert objective in trocar.report("toy", home=lab.home).read_text()
    return [epoch.metrics[objective] for epoch in record.trials[0].history], folder


def printed(lab, number, pattern):
    log = lab.home / f"sweeps/toy/trials/{number:04}/output.log"
    return [float(found) for found in re.findall(pattern, log.read_text())]


def test_a_script_that_prints(lab):
    good, bad = "{lr: 0.1, batch-size: 32}", "{lr: 0.001, batch-size: 128}"
    curve, _ = kill_and_resume(lab, EXAMPLES / "script", good, bad)
    assert curve == printed(lab, 0, r"Accuracy: (\d+)/100")
    assert max(curve) > 60
    assert lab.record().trials[1].epochs == 1


def test_a_hydra_script_that_logs_to_tensorboard_and_resumes(lab):
    good, bad = "{optimizer: {lr: 0.01}}", "{optimizer: {lr: 0.0001}}"
    # An epoch has to outlast the wait for its checkpoint, or else the trial runs past its rung.
    longer = ["params.train.batch_size=1", "search.reduction=3"]
    curve, folder = kill_and_resume(lab, EXAMPLES / "hydra", good, bad, *longer)
    trial = lab.record().trials[0]
    words = [f"model.{name}={value}" for name, value in trial.params["model"].items()]
    words += [
        "optimizer.lr=0.01",
        "train.epochs=3",
        "train.batch_size=1",
        f"train.seed={trial.seed}",
    ]
    plain = succeed(sys.executable, folder / "train.py", *words, cwd=lab.folder)
    assert curve == pytest.approx(list(map(float, re.findall(r"error (\S+)", plain))), abs=1e-5)


def test_a_lightning_script_that_logs_to_mlflow(lab):
    example = Path(__file__).with_name("lightning_mlflow")
    curve, _ = kill_and_resume(lab, example, "{lr: 0.05}", "{lr: 0.00001}")
    assert curve == sorted(set(curve), reverse=True)
    assert printed(lab, 0, r"Beginning epoch (\d)") == [0, 1, 2]
    assert printed(lab, 0, r"test_loss\W+([\d.]+)") == pytest.approx(curve[-1:])
    assert printed(lab, 1, r"Beginning epoch (\d)") == [0]


@pytest.mark.parametrize("name", ["lightning", "transformers"])
def test_a_callbacks_example_pauses_its_trials(lab, name):
    folder = shutil.copytree(EXAMPLES / name, lab.folder / "example")
    before = sources(folder)
    lab.run("sweep", folder / "space.yaml", *SMALL, "budget.epochs=2", "resources.gpus=0")
    assert sorted(trial.epochs for trial in lab.record(name).trials) == [1, 2]
    assert sources(folder) == before
    lab.assert_mirrored(name)


SAVES_LATE = """
import pathlib, sys, time

state = pathlib.Path(sys.argv[1], "state")
done = int(state.read_text()) if state.exists() else 0
time.sleep(0 if done else 6)
for epoch in range(done + 1, 5):
    time.sleep(0.2)
    print("epoch", epoch)
    time.sleep(0.04)
    state.write_text(str(epoch))
"""


def test_a_script_that_starts_slowly_and_saves_after_it_prints_repeats_no_epoch(lab):
    (lab.folder / "train.py").write_text(SAVES_LATE)
    keys = {
        "name": "toy",
        "command": "python train.py {checkpoint}",
        "folder": str(lab.folder),
        "metrics": {"epoch": {"direction": "max", "pattern": r"epoch (\d)"}},
        "params": {"x": {"uniform": [0, 1]}},
    }
    trocar.sweep(keys, [*SMALL, "budget.epochs=4", "resources.gpus=0"], home=lab.home)
    longest = max((trial.history for trial in lab.record().trials), key=len)
    assert [epoch.metrics["epoch"] for epoch in longest] == [1, 2, 3, 4]
