"""Scripts that the driver forks itself."""

import json
from pathlib import Path

import psutil

import trocar
from tests.programs import is_alive, wait_until


def test_a_leg_whose_processes_are_all_stopped_is_killed_and_run_again(lab):
    stopped = lab.folder / "stopped.json"

    def score(x):
        if not stopped.exists():
            # The fork server, the guard, the leg and the script.
            family = [*psutil.Process().parents()[2::-1], psutil.Process()]
            stopped.write_text(json.dumps([process.pid for process in family]))
            for process in family:
                process.suspend()
        return x

    status = trocar.sweep(
        score,
        {"x": 0.5},
        metrics={"score": "max"},
        budget={"trials": 1, "timeout_minutes": 0.05},
        resources={"gpus": 0},
        home=lab.home,
    )
    assert status["best"]["value"] == 0.5
    pids = json.loads(stopped.read_text())
    wait_until(lambda: not any(is_alive(p) for p in psutil.process_iter() if p.pid in pids), 30)


def test_checkpoints_that_were_away_for_one_run_count_again(lab):
    def train(x, checkpoint):
        for epoch in range(len(list(Path(checkpoint).iterdir())) + 1, 3):
            (Path(checkpoint) / str(epoch)).write_text("weights")
            yield x * epoch

    def sweep(trials):
        budget, resources = {"trials": trials, "epochs": 2}, {"gpus": 0}
        params, metrics = {"x": {"uniform": [0, 1]}}, {"score": "max"}
        trocar.sweep(
            train, params, metrics=metrics, budget=budget, resources=resources, home=lab.home
        )

    sweep(1)
    before, folder = (
        lab.record("train").trials[0].checkpoints,
        lab.home / "sweeps/train/trials/0000",
    )
    folder.rename(lab.folder / "away")
    sweep(2)
    assert before
    assert not lab.record("train").trials[0].checkpoints
    (lab.folder / "away").rename(folder)
    trocar.clean("train", home=lab.home)
    sweep(3)
    assert lab.record("train").trials[0].checkpoints == before
    assert lab.checkpoint(0, 2, "train").exists()
