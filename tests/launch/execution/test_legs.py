"""A leg's use of its checkpoints, without Ray."""

import errno
import json
import threading
from contextlib import suppress

import pytest

from tests.toy import Toy
from trocar import InputError, RunError
from trocar.execution.executor import run_alone
from trocar.storage.home import Home
from trocar_spaces import load_space
from trocar_trainables.runtime.checkpoints import Checkpoints
from trocar_trainables.runtime.leg import Leg
from trocar_trainables.storage.folder import Folder


@pytest.fixture
def run(lab):
    """As `trocar train` drives it."""

    def run_leg(until, identity="same", **params):
        space, reports = load_space(lab.file), []
        checkpoints = Checkpoints(Folder(lab.folder / "trial"), identity, space.goal)

        class Listening:
            def run(self, scheduler):
                def hear(progress):
                    reports.append(progress)
                    return scheduler.hear(0, progress)

                scheduler.next_leg()[1].run("cpu", hear)

        leg = Leg(space.recipe(params, 0, lab.home), checkpoints, until, 600)
        with suppress(RunError):
            run_alone(leg, Listening(), Home.at(lab.home), lambda epochs: None)
        return reports

    return run_leg


def checkpoint(lab, epoch):
    (found,) = lab.folder.glob(f"trial/epoch-{epoch:04d}-*")
    return found


def epochs_trained(lab):
    return [line["epoch"] for line in lab.trained()]


def test_a_leg_reports_the_past_and_trains_only_the_rest(lab, run):
    run(2)
    reports = run(4)
    assert [number for progress in reports for number in progress.epochs] == [1, 2, 3, 4]
    assert epochs_trained(lab) == [1, 2, 3, 4]


@pytest.mark.parametrize("file", ["state/ballast", "checkpoint.json"])
def test_a_cut_off_checkpoint_falls_back_on_the_best(lab, run, file):
    run(4, shape="overfits", ballast=100)
    damaged = checkpoint(lab, 4) / file
    damaged.write_bytes(damaged.read_bytes()[:50])

    run(5, shape="overfits")
    assert epochs_trained(lab) == [1, 2, 3, 4, 3, 4, 5]


def test_a_damaged_best_checkpoint_is_trained_again(lab, run):
    run(3, shape="overfits")
    (checkpoint(lab, 2) / "state/epoch").write_text("7")
    run(3, shape="overfits")
    assert (checkpoint(lab, 2) / "state/epoch").read_text() == "2"


def test_a_checkpoint_that_cannot_be_removed_stops_no_training(lab, run, monkeypatch):
    def refuse(path, ignore_errors=False):
        if not ignore_errors:
            raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr("shutil.rmtree", refuse)
    assert not any(progress.failure for progress in [*run(2), *run(4)])
    assert epochs_trained(lab) == [1, 2, 3, 4]


def test_another_configurations_checkpoint_is_not_loaded(lab, run):
    run(2)
    run(1, identity="other")
    assert epochs_trained(lab) == [1, 2, 1]


def test_a_newer_checkpoint_is_left_alone(lab, run):
    run(1)
    manifest = checkpoint(lab, 1) / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="newer trocar"):
        run(2)
    assert manifest.exists()


class Deferring(Toy):
    """Its first checkpoint can be written only once its second epoch has begun."""

    def __init__(self, params, context):
        super().__init__(params, context)
        self.moved_on = threading.Event()

    def step(self):
        metrics = super().step()
        if self.epoch == 2:
            self.moved_on.set()
        return metrics

    def save_later(self, directory):
        epoch = self.epoch

        def write():
            assert self.moved_on.wait(60)
            if self.params.shape == "fills":
                raise OSError(errno.ENOSPC, "No space left on device")
            (directory / "epoch").write_text(str(epoch))

        return write


def test_a_checkpoint_is_written_during_the_next_epoch_and_then_committed(lab, run):
    lab.define(pipeline=f"{__name__}:Deferring")
    reports = run(2)
    assert [number for progress in reports for number in progress.epochs] == [1, 2]
    assert "state/epoch" in (checkpoint(lab, 2) / "checkpoint.json").read_text()


def test_an_epoch_whose_late_write_fails_is_not_reported(lab, run):
    lab.define(pipeline=f"{__name__}:Deferring")
    reports = run(3, shape="fills")
    assert reports[-1].failure.kind == "disk_full"
    assert not any(progress.epochs for progress in reports)
    assert not [*lab.folder.glob("trial/epoch-*"), *lab.folder.glob("trial/.draft-*")]
