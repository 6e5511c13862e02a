"""Who mirrors a sweep after its driver has died, frozen or been replaced."""

import os
import signal
import sys

import pytest

import trocar
from tests.launch.tracking.mirrored import Mirrored
from tests.programs import REPOSITORY, background, wait_until
from trocar.tracking.mirror import thread
from trocar_trainables.storage import lease

DRIVER = """
import pathlib, sys, threading
from tests.launch.tracking.mirrored import Mirrored
from trocar.tracking.mirror import thread

thread.CHECK_SECONDS = 0.5
sweep = Mirrored(pathlib.Path(sys.argv[1]), 0.1)
sweep.record.add_trial({"x": 0.2}, 1)
sweep.record.running = True
with sweep.folder.driving(), thread.mirroring(sweep.record, sweep.folder):
    (mirror,) = (each for each in threading.enumerate() if each.name == "mlflow-mirror")
    mirror.join()
"""


def statuses(sweep):
    experiment = (client := sweep.client).get_experiment_by_name("toy")
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    return sorted(run.info.status for run in runs)


@pytest.fixture
def driver(lab):
    """It has mirrored a paused trial and a running one, and has nothing more to send."""
    command, state = [sys.executable, "-c", DRIVER, lab.home], lab.home / "sweeps/toy/mlflow.json"
    with background(command, lab.folder / "log", dict(os.environ), cwd=REPOSITORY) as driver:
        driver.until(lambda: state.exists() and state.read_text().count('"texts": "config"') == 2)
        driver.sweep = Mirrored(lab.home)
        assert statuses(driver.sweep) == ["RUNNING", "RUNNING", "SCHEDULED"]
        yield driver


def test_a_report_closes_the_runs_of_a_dead_driver(lab, driver, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY", 3600)
    driver.kill()
    trocar.report("toy", home=lab.home)
    assert statuses(driver.sweep) == ["KILLED"] * 3


def test_a_frozen_driver_holds_up_no_successor_and_writes_nothing_once_it_wakes(
    lab, driver, monkeypatch
):
    monkeypatch.setattr(lease, "EXPIRY", 3)
    sweep = driver.sweep
    driver.process.send_signal(signal.SIGSTOP)
    # As when NFS gives up on a client, but only for one of its two locks.
    sweep.folder.notes.delete("driver.lock")
    sweep.train(1, 0.5)
    assert sweep.sync() == []
    sweep.assert_whole()

    files = [lab.home / "mlflow.db", lab.home / "sweeps/toy/mlflow.json"]
    before = [file.read_bytes() for file in files]
    driver.process.send_signal(signal.SIGCONT)
    assert driver.wait() == 0
    assert [file.read_bytes() for file in files] == before


def test_a_mirror_that_was_passed_over_finds_what_was_sent_meanwhile(lab, monkeypatch):
    monkeypatch.setattr(thread, "CHECK_SECONDS", 0)
    sweep = Mirrored(lab.home, 0.1)
    sweep.record.running = True
    with thread.mirroring(sweep.record, sweep.folder):
        wait_until(lambda: statuses(sweep) == ["RUNNING", "SCHEDULED"])
        for run in sweep.client.search_runs(
            [sweep.client.get_experiment_by_name("toy").experiment_id]
        ):
            sweep.client.set_terminated(run.info.run_id, "KILLED")
        sweep.folder.notes.write("mlflow.turn", b"another's")
        wait_until(lambda: statuses(sweep) == ["RUNNING", "SCHEDULED"])
    sweep.assert_whole()
