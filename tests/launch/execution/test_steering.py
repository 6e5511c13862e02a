"""Watching and steering a real sweep from other processes."""

import csv
import getpass
import io
import signal

import pandas as pd
import pytest

import trocar
from tests.programs import end_tree, wait_until
from trocar import InputError

FUNCTION = """
import pathlib, time, trocar

def train(x=0.5, epochs=3):
    for epoch in range(1, epochs + 1):
        print(f"epoch {epoch} of x={x}")
        while epoch > 1 and pathlib.Path("faults/holds").exists():
            time.sleep(0.05)
        if x == 0.9 and pathlib.Path("faults/raises").exists():
            raise ValueError("no good")
        trocar.log({"score": x + epoch})
"""


def training(lab):
    """The trials that are held in their last epochs."""
    workers = lab.status()["progress"]["workers"] if lab.trained() else []
    return sorted(w["trial"] for w in workers if (w["doing"], w["epoch"]) == ("training", 3))


def steer_kill_and_resume(lab):
    lab.define(4, params={"x": {"uniform": [0, 0.6]}}, search={"early_stopping": False})
    (lab.faults / "holds").touch()
    command = "sweep", lab.file, "budget.trials=3"
    driver = lab.start(*command)
    wait_until(lambda: training(lab) == [0, 1])
    assert "Trial 1 is in epoch 3 of 3" in lab.run("status", "toy")

    with pytest.raises(InputError, match=r"holds 0 to 0\.6, and not 0\.7"):
        trocar.add("toy", ["x=0.7"], home=lab.home)
    with pytest.raises(InputError, match="trocar longer"):
        trocar.extend("toy", ["budget.epochs=9"], home=lab.home)
    trocar.extend("toy", ["params.x.uniform=[0, 1]"], home=lab.home)
    assert "Trial 2 is added" in lab.run("add", "toy", "x=0.7")
    trocar.stop("toy", trial=1, home=lab.home)
    wait_until(lambda: training(lab) == [0, 2])
    assert "now has budget.trials=5" in lab.run("sweep", lab.file, "budget.trials=5")
    assert "already running" in lab.run(*command, code=2)

    # One request reaches a driver that never reads it.
    driver.send_signal(signal.SIGSTOP)
    late = lab.start("add", "toy", "x=0.9")
    wait_until(lambda: lab.status()["waiting_requests"])
    end_tree(driver)
    assert late.wait(120) == 0
    (lab.faults / "holds").unlink()
    lab.run(*command)

    status, record = lab.status(), lab.record()
    assert [act["request"] for act in status["acts"]] == [1, 2, 3, 4, 5]
    assert not any(act["refused"] for act in status["acts"])
    assert not status["waiting_requests"]
    assert [trial["params"]["x"] for trial in status["trials"][2:4]] == [0.7, 0.9]
    states = [(trial["state"], trial["epochs"]) for trial in status["trials"]]
    assert states == [("completed", 3), ("stopped", 2), *[("completed", 3)] * 5]
    assert record.space.params == {"x": {"uniform": [0, 1]}}
    assert (len(status["space_changes"]), status["progress"]["trials_budget"]) == (1, 5)
    assert {epoch for _, _, epoch in lab.repeats()} == {3}
    assert status["baseline"]["gain"] == pytest.approx(0.04 * 0.875)
    assert "has spent its budget" in lab.run(*command)


def test_each_act_is_carried_out_once_although_the_driver_is_killed(lab):
    steer_kill_and_resume(lab)
    lab.assert_mirrored()


@pytest.mark.slow
def test_and_so_in_a_bucket(lab, s3):
    lab.home = s3.new_url()
    steer_kill_and_resume(lab)


@pytest.fixture
def script(lab):
    (lab.folder / "steered.py").write_text(FUNCTION)
    keys = {"pipeline": "steered:train", "metrics": {"score": "max"}, "data": {}}
    lab.define(2, params={"x": {"uniform": [0, 1]}}, **keys)
    return lab


def test_a_local_sweep_is_stopped_and_a_failed_trial_goes_on(script):
    lab = script
    for fault in ("holds", "raises"):
        (lab.faults / fault).touch()
    driver = lab.start("sweep", lab.file)
    wait_until(lambda: "trial 1 epoch 1" in driver.output.read_text())
    watcher = lab.start("status", "toy", "--watch")
    trocar.stop("toy", trial=1, home=lab.home)
    trocar.add("toy", {"x": 0.9}, home=lab.home)
    wait_until(lambda: lab.status()["trials"][2]["state"] == "failed")
    assert lab.run("logs", "toy", "--trial=2").startswith("epoch 1 of x=0.9\n")
    assert "ValueError: no good" in trocar.logs("toy", trial=2, home=lab.home)
    (lab.faults / "raises").unlink()
    trocar.add("toy", trial=2, home=lab.home)
    wait_until(lambda: lab.status()["trials"][2]["epochs"] == 1)

    assert "toy has stopped" in lab.run("stop", "toy")
    assert (driver.wait(60), watcher.wait(60)) == (143, 0)
    assert "toy is paused" in watcher.output.read_text()
    assert "toy is not running" in lab.run("stop", "toy")
    (lab.faults / "holds").unlink()
    lab.run("sweep", lab.file)
    assert [trial["epochs"] for trial in lab.status()["trials"]] == [3, 1, 3]
    assert "Trial 1 is stopped for good" in trocar.logs("toy", home=lab.home)


def test_a_finished_sweep_takes_requests_and_its_leaders_train_for_longer(script):
    lab = script
    lab.run("sweep", lab.file)
    with pytest.raises(InputError, match="trial 0 has completed already"):
        trocar.stop("toy", trial=0, home=lab.home)
    assert "will carry this out" in lab.run("add", "toy", "x=1")
    trocar.add("toy", ["x=0.5"], home=lab.home)
    output = lab.run("sweep", lab.file, "search.start=[{x: 0.25}]")
    assert "leaves no room for 1 starting point" in output
    assert "Refused: trial 0 has completed already" in output
    assert "The gain is 0.5000" in output

    table = pd.DataFrame(trocar.trials("toy", home=lab.home))
    assert (table["value"][2], list(table["is_baseline"])) == (4, [True, False, False])
    rows = list(csv.DictReader(io.StringIO(lab.run("status", "toy", "--csv"))))
    assert (list(rows[0]), rows[2]["params.x"]) == (list(table.columns), "1.0")
    assert trocar.list(home=lab.home)["sweeps"][0]["owner"] == getpass.getuser()

    lab.run("longer", "toy", "--epochs=5", "--leaders=1")
    longer = lab.status("toy-5")
    assert [(t["params"]["x"], t["value"]) for t in longer["trials"]] == [(0.5, 5.5), (1, 6)]
    assert "has spent its budget" in lab.run("longer", "toy", "--epochs=5")


def test_the_package_lists_its_functions():
    assert {"add", "list", "sweep", "trials"} <= set(dir(trocar))
