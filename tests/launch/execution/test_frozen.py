"""Processes that freeze and wake, and a bucket that goes away, on one machine."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.buckets import KEY, SECRET
from tests.launch.execution.test_faults import start_training
from tests.programs import wait_until
from trocar.storage.home import Home

pytestmark = pytest.mark.slow


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def start_held(lab, trials=1, epochs=6, **keys):
    """A driver whose trials each wait inside their third epoch, with two in the record."""
    lab.define(trials, epochs, search={"early_stopping": False}, **keys)
    (lab.faults / "holds").touch()
    driver = start_training(lab, 3 * trials)
    wait_until(lambda: [trial["epochs"] for trial in lab.status()["trials"]] == [2] * trials)
    return driver


def test_a_frozen_worker_times_out_and_its_trial_goes_on(lab):
    driver = start_held(lab, budget={"trials": 1, "epochs": 6, "timeout_minutes": 0.15})
    held = lab.trained()[-1]
    signal_all([psutil.Process(held["pid"]), psutil.Process(held["worker"])], signal.SIGSTOP)
    (lab.faults / "holds").unlink()
    assert driver.wait(150) == 0, driver.output.read_text()
    assert "trial 0 timed out" in driver.output.read_text()
    assert [line["epoch"] for line in lab.trained()] == [1, 2, 3, 3, 4, 5, 6]
    lab.assert_mirrored()


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_a_driver_and_a_worker_that_wake_harm_no_successor(lab, kind, request, monkeypatch):
    if kind == "bucket":
        lab.home = request.getfixturevalue("s3").new_url()
    old = start_held(lab)
    assert "already running" in lab.run("sweep", lab.file, code=2)
    driver = psutil.Process(old.pid)
    signal_all(family := [driver, *driver.children(recursive=True)], signal.SIGSTOP)
    if kind == "folder":
        # As NFS lets the locks of a silent client expire.
        for lock in [path for path in lab.home.rglob("*lock") if path.is_file()]:
            lock.unlink()
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "another machine"))
    (lab.faults / "holds").unlink()
    assert "Resuming" in lab.run("sweep", lab.file)
    finished, begun = lab.status(), len(lab.trained())
    trial = Home.at(lab.home).sweep("toy").trial(0)
    saved = {name: trial.read(name) for name in trial.files() if name.startswith("epoch-0006")}

    # The leg first, so that it has saved before its driver can stop it.
    psutil.Process(lab.trained()[2]["pid"]).resume()
    wait_until(lambda: len(lab.trained()) >= begun + 3)
    assert saved
    assert saved == {name: trial.read(name) for name in saved}
    signal_all(family, signal.SIGCONT)
    assert old.wait(120) == 1
    assert "another driver has taken over" in old.output.read_text().splitlines()[-1]
    assert lab.status() == finished
    lab.assert_checkpoints_load()
    lab.assert_mirrored()


def test_a_bucket_that_is_away_only_delays_a_sweep_and_a_killed_one_resumes(lab, s3, monkeypatch):
    lab.home, budget = s3.new_url(), {"trials": 2, "epochs": 5, "timeout_minutes": 0.2}
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "first machine"))
    first = start_held(lab, 2, budget=budget)
    family = psutil.Process(first.pid).children(recursive=True)
    os.kill(first.pid, signal.SIGKILL)
    wait_until(lambda: not any(process.is_running() for process in family), 60)

    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "second machine"))
    second = start_training(lab, 2)
    back = time.monotonic() + 20
    s3.relay.fault = lambda method, path: "drop" if time.monotonic() < back else None
    (lab.faults / "holds").unlink()
    assert second.wait(200) == 0, second.output.read_text()

    assert "timed out" not in second.output.read_text()
    assert sorted(line["epoch"] for line in lab.trained()) == [1, 1, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5]
    lab.assert_checkpoints_load()
    lab.assert_mirrored()
    notes = Home.at(lab.home).sweep("toy").notes
    assert sum("checkpoint.json" in name for name in notes.files()) == 2
    written = b"".join(map(notes.read, notes.files())).decode("latin-1")
    assert "Resuming toy" in notes.read("driver.log").decode()
    assert not any(secret in written + second.output.read_text() for secret in (KEY, SECRET))
