"""What reaches MLflow, and how the mirror recovers from losses and refusals."""

import math
import os
import shutil
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient

from tests.harness import fill, small_disk
from tests.launch.tracking.mirrored import Mirrored, messages
from tests.programs import is_alive, succeed, wait_until
from trocar.analysis.retention import LEADERS
from trocar.store.header import Environment
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.mirror import courier, sender
from trocar.tracking.mirror import thread as mirror
from trocar.tracking.mirror.pages import DESCRIPTION
from trocar.tracking.mirror.runs import Runs
from trocar.tracking.mirror.thread import mirroring
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.user_code.imports import as_script

WHOLE = {"checkpoint.json", "state/weights", "pictures/1.png"}
LEADING = [0.5 + number / 100 for number in range(LEADERS)]
SYNC_AND_LIST_LATE_LIBRARIES = """
import sys, threading, trocar, trocar_spaces

class Watcher:
    def find_spec(self, name, path, target=None):
        is_library = "." not in name and name not in sys.stdlib_module_names
        if is_library and threading.current_thread() is not threading.main_thread():
            print("late:", name)

trocar_spaces.load_space(sys.argv[2])  # A driver has imported its pipeline by then.
sys.meta_path.insert(0, Watcher())
trocar.sync("toy", home=sys.argv[1])
"""


def held(sweep):
    return mirrored_checkpoints(sweep.home, sweep.record)


def test_importing_a_users_code_meanwhile_does_not_redirect_the_mirror(lab):
    sweep = Mirrored(lab.home, 0.1, 0.2)
    with as_script("users_module"), mirroring(sweep.record, sweep.folder):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{lab.folder}/scripts-own.db"
    assert not (lab.folder / "scripts-own.db").exists()
    assert mirror.goes_to(sweep.folder)
    assert sweep.run(1).data.metrics["val/score"] == 0.2


def test_the_mirrors_thread_is_not_the_first_to_import_a_library(lab):
    """Ray Tune imports MLflow and other trackers as it starts, which would race with the thread."""
    sweep = Mirrored(lab.home, 0.1)
    space = sweep.folder.notes.local("space.yaml")
    printed = succeed(sys.executable, "-c", SYNC_AND_LIST_LATE_LIBRARIES, lab.home, space)
    assert "late:" not in printed
    assert sweep.run(0).data.metrics["val/score"] == 0.1


def test_the_end_of_an_outage_is_told_only_if_its_start_was(lab):
    database, told, logged = (lab.home / "mlflow.db").read_bytes(), [], []
    listener = SimpleNamespace(tell=told.append, log=logged.append)
    with small_disk(lab.home, "20m"):
        (lab.home / "mlflow.db").write_bytes(database)
        sweep = Mirrored(lab.home, 0.1)
        filler = fill(lab.home)
        with mirroring(sweep.record, sweep.folder, listener):
            wait_until(lambda: any("not taking updates" in line for line in logged))
            filler.unlink()
        sweep.assert_whole()
    assert not [line for line in told if not line.startswith("Bringing")]


def test_checkpoints_follow_the_trials_that_are_worth_keeping(lab):
    sweep = Mirrored(lab.home, 0.1, *LEADING)
    assert sweep.is_behind
    assert sweep.sync() == []
    assert not sweep.is_behind
    sweep.assert_whole()
    assert held(sweep) == dict.fromkeys(range(1, LEADERS + 1), 1)
    assert (sweep.files(0), sweep.files(1)) == ({"pictures/1.png"}, WHOLE)
    copy = sweep.artifacts(1).folder / "checkpoint/state/weights"
    assert copy.samefile(sweep.checkpoint(1) / "state/weights")

    sweep.train(0, 0.9)
    sweep.train(2, 0.8, file="other")
    sweep.sync()
    sweep.assert_whole()
    assert held(sweep) == dict.fromkeys(range(2, LEADERS + 1), 1) | {0: 2, 2: 2}
    assert sweep.files(1) == {"pictures/1.png"}
    assert sweep.files(2) == {"checkpoint.json", "state/other", "pictures/2.png"}
    assert (sweep.checkpoint(1) / "state/weights").read_bytes() == b"w" * 100

    sweep.record.set_failure(sweep.record.trials[2], Failure("diverged", "the loss is NaN"))
    sweep.sync()
    assert (sweep.files(1), sweep.files(2)) == (WHOLE, {"pictures/2.png"})


def test_a_sweep_of_the_first_release_keeps_its_copies(lab):
    sweep = Mirrored(lab.home, 0.1)
    sweep.record.update(began_as=1, keeps_all=True)
    sweep.sync()
    for score in LEADING:
        sweep.add(score)
    sweep.artifacts(0).write("config.yaml", "as it was written")
    sweep.folder.notes.local("mlflow.json").unlink()
    sweep.sync()
    assert sweep.files(0) == WHOLE
    assert sweep.artifacts(0).read("config.yaml") == b"as it was written"


def test_only_whole_copies_in_live_runs_count(lab):
    sweep = Mirrored(lab.home, 0.1, 0.2, 0.3, 0.4)
    sweep.sync()
    sweep.client.delete_run(sweep.run_id(0))
    (sweep.artifacts(1).folder / "checkpoint/state/weights").unlink()
    sweep.artifacts(2).write("checkpoint/state/weights", "x" * 100)
    assert held(sweep) == {3: 1}
    sweep.sync()
    assert held(sweep) == {0: 1, 1: 1, 2: 1, 3: 1}
    sweep.delete_experiment()
    assert held(sweep) == {}


@pytest.mark.parametrize("loss", ["experiment", "collected", "parent", "database", "sync_state"])
def test_a_mirror_that_has_gone_is_rebuilt(lab, loss):
    sweep = Mirrored(lab.home, 0.1, 0.2)
    sweep.train(0, 0.3)
    sweep.sync()
    # As after `trocar clean`.
    shutil.rmtree(sweep.folder.trial(1).local())
    if loss in ("experiment", "collected"):
        sweep.delete_experiment()
    if loss == "parent":
        sweep.client.delete_run(sweep.run(0).data.tags["mlflow.parentRunId"])
    if loss in ("collected", "parent"):
        sweep.collect_garbage()
    if loss in ("database", "sync_state"):
        (
            sweep.home.database if loss == "database" else sweep.folder.notes.local("mlflow.json")
        ).unlink()

    assert sweep.sync() == []
    sweep.assert_whole()
    assert held(sweep) == ({0: 2} if loss == "collected" else {0: 2, 1: 1})
    assert len(list(sweep.home.artifacts.glob("*/artifacts/config.yaml"))) == 2


def test_runs_that_are_deleted_during_a_sweep_come_back(lab):
    sweep, told = Mirrored(lab.home, 0.1), []
    sweep.record.running = True
    with mirroring(sweep.record, sweep.folder, SimpleNamespace(tell=told.append)):
        wait_until(lambda: list(sweep.home.artifacts.glob("*/*/checkpoint/checkpoint.json")))
        sweep.client.delete_experiment(sweep.client.get_experiment_by_name("toy").experiment_id)
        sweep.train(0, 0.2)
    sweep.assert_whole()
    assert not [line for line in told if not line.startswith("Bringing")]


def test_a_run_that_mlflow_refuses_holds_up_no_other(lab):
    sweep = Mirrored(lab.home, 0.1)
    sweep.record.note(sweep.record.trials[0], resolved={"x": 0.1, "bad": "\ud800"})
    sweep.add(0.2)
    told = sweep.sync()

    assert len([line for line in told if "did not take the results of trial 0" in line]) == 1
    assert sweep.is_behind
    for number in (0, 1):
        run = sweep.run(number)
        assert (run.info.status, run.data.tags["trocar.state"]) == ("KILLED", "paused")
        assert run.data.metrics["val/score"] == (number + 1) / 10
    assert held(sweep) == {0: 1, 1: 1}


def test_catching_up_shows_progress_and_sends_nothing_twice(lab, monkeypatch):
    sweep, told, seen = Mirrored(lab.home, 0.1, 0.2), [], threading.Event()
    update = Runs.update_trial

    def tell(line):
        told.append(line)
        if "up to date" in line:
            seen.set()

    with monkeypatch.context() as patch, messages(tell):
        patch.setattr(mirror, "PROGRESS_SECONDS", 0.05)
        patch.setattr(Runs, "update_trial", lambda *args: seen.wait(60) and update(*args))
        mirror.sync(sweep.home, "toy")
    assert "Bringing MLflow up to date." in told

    sent, log = [], MlflowClient.log_batch
    monkeypatch.setattr(
        MlflowClient, "log_batch", lambda c, run, *a, **k: sent.append(run) or log(c, run, *a, **k)
    )
    sweep.sync()
    assert sent == [sweep.run(0).data.tags["mlflow.parentRunId"]]


def test_a_run_says_what_it_was_trained_with(lab):
    sweep = Mirrored(lab.home, 0.1, 0.2)
    record, (first, second) = sweep.record, sweep.record.trials
    environments = [Environment({"torch": "1"}, {}), Environment({"torch": "2"}, {}, ["toy.py"])]
    record.update(environments=environments)
    record.note(first, environments=[0], resolved={"x": 0.1, "shape": "a former default"})
    record.note(second, environments=[0, 1])
    sweep.sync()

    assert sweep.run(0).data.params == {"x": "0.1", "shape": "a former default"}
    tags = [sweep.run(number).data.tags for number in (0, 1)]
    assert [each["trocar.version.torch"] for each in tags] == ["1", "1, 2"]
    assert [each.get("trocar.accepted_changes") for each in tags] == [None, "toy.py"]


def test_odd_values_arrive_and_a_retried_trial_loses_its_error(lab):
    sweep = Mirrored(lab.home, 0.1, 0.2)
    first, second = sweep.record.trials
    sweep.record.note(first, resolved={"x": 0.1, "long": "'é" * 4000})
    sweep.record.set_failure(second, Failure("error", "no good", "a traceback"))
    assert sweep.sync() == []
    assert sweep.run(1).data.tags["trocar.error"] == "no good"
    sweep.record.set_failure(second, None)
    odd = {"val/score": 0.05, "nan": math.nan, "inf": -math.inf}
    sweep.record.add_epoch(first, 2, Epoch(odd, 1, 2e9), 0)
    assert sweep.sync() == []

    data = sweep.run(0).data
    assert data.params["long"] == "'é" * 3000
    assert math.isnan(data.metrics["nan"])
    assert data.metrics["inf"] < -1e308
    assert "trocar.error" not in sweep.run(1).data.tags


def test_runs_last_as_long_as_they_worked_and_the_sweep_links_to_its_winner(lab):
    sweep = Mirrored(lab.home, 0.1, 0.2)
    sweep.sync()
    sweep.train(0, 0.3)
    sweep.record.update(finished=True, seconds=25)
    sweep.sync()
    client = sweep.client
    parent = client.get_run(sweep.run(0).data.tags["mlflow.parentRunId"])
    runs = parent, sweep.run(0), sweep.run(1)
    assert [run.info.end_time - run.info.start_time for run in runs] == [25_000, 20_000, 10_000]
    assert parent.data.metrics == {"winner/val/score": 0.3, "winner/epoch": 2}
    experiment = client.get_experiment(parent.info.experiment_id)
    for tags in (parent.data.tags, experiment.tags):
        assert tags[DESCRIPTION].startswith("Best: trial 0, val/score 0.3000")
        assert "`" not in tags[DESCRIPTION]
        assert sweep.run_id(0) in tags[DESCRIPTION]
    assert "red cross" in sweep.run(1).data.tags[DESCRIPTION]

    client.set_tag(parent.info.run_id, DESCRIPTION, "My own notes")
    sweep.train(1, 0.4)
    sweep.sync()
    assert client.get_run(parent.info.run_id).data.tags[DESCRIPTION] == "My own notes"
    assert "[trial 1]" in client.get_experiment(experiment.experiment_id).tags[DESCRIPTION]


def test_a_trial_that_was_retrained_gets_a_new_run(lab):
    sweep = Mirrored(lab.home, 0.1)
    sweep.sync()
    former = sweep.run_id(0), sweep.artifacts(0)
    sweep.record.add_epoch(sweep.record.trials[0], 1, Epoch({"val/score": 0.2}, 1, 2e9), 0)
    assert sweep.sync() == []
    sweep.assert_whole()
    assert sweep.client.get_run(former[0]).info.lifecycle_stage == "deleted"
    assert not former[1].sizes("checkpoint")


def test_a_trial_that_is_given_up_is_closed_before_the_sweep_ends(lab):
    def shown(number):
        run = sweep.run_id(number) and sweep.run(number)
        return run and (run.info.status, run.data.tags["trocar.state"])

    sweep = Mirrored(lab.home, 0.1, 0.2)
    sweep.record.running = True
    with mirroring(sweep.record, sweep.folder):
        sweep.record.give_up(sweep.record.trials[:1])
        wait_until(lambda: [shown(0), shown(1)] == [("KILLED", "stopped"), ("SCHEDULED", "paused")])
    assert shown(0) == shown(1) == ("KILLED", "paused")


def test_a_backlog_goes_through_a_second_process_whose_death_loses_nothing(lab, monkeypatch):
    def couriers():
        children = filter(is_alive, psutil.Process().children())
        return [child for child in children if courier.__name__ in child.cmdline()]

    monkeypatch.setattr(sender, "BACKLOG", 1)
    sweep, told = Mirrored(lab.home, 0.1, 0.2), []
    sweep.record.note(sweep.record.trials[0], resolved={"x": 0.1, "bad": "\ud800"})
    sweep.record.running = True
    with mirroring(sweep.record, sweep.folder, SimpleNamespace(tell=told.append)):
        wait_until(lambda: any("did not take the results of trial 0" in line for line in told))
        (process,) = couriers()
        process.kill()
        sweep.record.note(sweep.record.trials[0], resolved={"x": 0.1})
        sweep.train(1, 0.3)
    sweep.assert_whole()
    assert not couriers()
