"""Sweeps on a real Ray and MLflow, driven through the Python API."""

import io
import json
import re
from contextlib import redirect_stdout
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from ray.tune.execution.tune_controller import TuneController

import trocar
from tests.launch.cli.test_cli import invoke
from tests.launch.records import start_record
from trocar import InputError, RunError
from trocar.console.progress import Display
from trocar.execution.coordinator import Coordinator
from trocar.execution.executor import DirectExecutor
from trocar.execution.input_files import InputFiles
from trocar.execution.ray.allocation import packed_share
from trocar.execution.ray.cluster import Share
from trocar.search.planner import Planner
from trocar.storage.home import Home
from trocar_spaces import load_space

pytestmark = pytest.mark.usefixtures("shared_ray")


def states(status):
    return {trial["params"]["shape"]: trial["state"] for trial in status["trials"]}


def test_halving_finishes_the_best_and_a_cut_off_record_resumes(lab, capsys):
    lab.define(trials=9, epochs=9)
    status = lab.sweep()

    trials, best = status["trials"], status["best"]
    assert len(trials) == 9
    assert {trial["state"] for trial in trials} == {"completed", "stopped"}
    assert sum(trial["epochs"] for trial in trials) < 81 * 0.6
    assert best["trial"] == min(trials, key=lambda t: abs(t["params"]["x"] - 0.7))["number"]
    assert best["epoch"] == trials[best["trial"]]["epochs"] == 9
    assert not lab.repeats()
    assert status == lab.status()
    assert f"Best: trial {best['trial']}, val/score" in capsys.readouterr().out
    lab.assert_mirrored()

    for journal in (*lab.home.glob("sweeps/toy/log/*.all"), lab.home / "sweeps/toy/record.jsonl"):
        text = journal.read_bytes()
        journal.write_bytes(text[: text.index(b'"target"', len(text) // 4)])
    assert len(lab.status()["trials"]) < 9
    assert len(lab.sweep()["trials"]) == 9
    assert "cut off" in capsys.readouterr().out
    assert not lab.repeats()
    lab.assert_mirrored()


@pytest.fixture(scope="module")
def one_trial(new_lab, shared_ray):
    """A quiet sweep in a home with an awkward path, during which Tune's controller crashes."""
    lab = new_lab()
    lab.home = lab.home.rename(lab.folder / "my hôme? 100%41 #1")
    lab.define(trials=1, params={"x": 0.25})
    crashes = [RuntimeError("hunter2 at http://me:opensesame@server")]

    def step(self, step=TuneController.step):
        if crashes:
            raise crashes.pop()
        step(self)

    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.setenv("MLFLOW_TRACKING_PASSWORD", "hunter2")
        patch.setattr(TuneController, "step", step)
        trocar.sweep(lab.file, home=lab.home, quiet=True)
    lab.printed = output.getvalue()
    return lab


def test_the_log_has_every_message_and_tunes_crashes_but_no_secret(one_trial):
    assert not one_trial.printed
    log = (one_trial.home / "sweeps/toy/driver.log").read_text()
    for told in ("Starting toy", "Ray Tune's controller crashed", "trial 0 epoch 1/3", "Best:"):
        assert re.search(rf"^\d{{4}}-\d\d-\d\dT\S+ {told}", log, re.MULTILINE)
    assert "RuntimeError: $MLFLOW_TRACKING_PASSWORD at http://server" in log


def test_a_home_with_an_awkward_path(one_trial):
    assert [path for path in one_trial.folder.iterdir() if "my h" in path.name] == [one_trial.home]
    assert one_trial.runs()[1][0].info.status == "FINISHED"
    assert list((one_trial.home / "artifacts").glob("*/artifacts/checkpoint/state/epoch"))


def test_mlflow_holds_what_reproduces_a_trial(one_trial, tmp_path):
    lab = one_trial
    parent, children = lab.runs()
    run, client = children[0], lab.mlflow()
    assert parent.data.tags["trocar.best_trial"] == "0"
    assert run.data.params == {"x": "0.25", "shape": "rising", "sleep": "0.0", "ballast": "0"}
    assert {"trocar.seed", "trocar.data_fingerprint", "trocar.version.torch"} <= set(run.data.tags)
    assert any(name.startswith("val/iou/Capsulorhexis _CCC_") for name in run.data.metrics)
    client.download_artifacts(run.info.run_id, "", tmp_path)
    assert (tmp_path / "checkpoint/state/epoch").read_text() == "3"
    again = trocar.train(tmp_path / "config.yaml", home=lab.home)
    assert again["value"] == run.data.metrics["best/val/score"]
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["params"]["x"] == 0.25


@pytest.fixture(scope="module")
def small_grid(new_lab, shared_ray):
    """Four cells that print, one after another, with two objectives and a constraint."""
    lab = new_lab()
    lab.define(
        trials=None,
        epochs=1,
        params={"x": {"grid": [0.2, 0.5, 0.7, 0.9]}, "shape": "talks"},
        objective=["val/score", "val/cost"],
        constraints={"val/cost": {"max": 0.6}},
    )
    lab.sweep("resources.concurrency=1")
    return lab


def test_what_a_trial_prints_goes_to_its_own_log(small_grid):
    for number, x in enumerate([0.2, 0.5, 0.7, 0.9]):
        log = small_grid.home / f"sweeps/toy/trials/{number:04d}/output.log"
        # The last worker may add a warning of Ray's as it exits.
        assert re.findall(r"(?:logged|printed) .*", log.read_text()) == [
            f"logged {x}",
            f"printed {x}",
        ]


def test_each_trial_of_a_users_class_has_the_main_thread_of_its_own_process(small_grid):
    lines = small_grid.trained()
    assert all(line["pid"] == line["thread"] != line["worker"] for line in lines)
    assert len({line["pid"] for line in lines}) == len({line["x"] for line in lines}) == 4


def test_the_legs_of_trocars_own_code_share_a_thread_and_so_cudnns_tuning(lab, monkeypatch):
    assert InputFiles(load_space("demo"), lab.home).libraries is None
    monkeypatch.setattr("trocar.execution.input_files.libraries_of", lambda *_: None)
    lab.define(trials=4, epochs=1, resources={"cpus": 1, "concurrency": 1})
    lab.sweep()
    assert len({(line["pid"], line["worker"], line["thread"]) for line in lab.trained()}) == 1


def test_the_exit_handlers_of_a_users_class_run(lab):
    code = """
        import atexit, pathlib, toy
        class Pipeline(toy.Toy):
            def step(self):
                atexit.register(pathlib.Path(self.context.data["faults"], "ran").touch)
                return super().step()
    """
    (lab.folder / "with_handler.py").write_text(dedent(code))
    lab.define(1, 1, pipeline="with_handler:Pipeline")
    lab.sweep()
    assert (lab.faults / "ran").exists()


def test_constraints_and_several_objectives(small_grid):
    status = small_grid.status()
    assert status["best"]["trial"] == 1
    assert status["pareto"] == [1, 0]


def test_a_peak_counts_and_bad_trials_cannot_win(lab, capsys):
    lab.define(trials=None, params={"shape": {"grid": ["nan", "raises", "overfits", "rising"]}})
    status = lab.sweep()

    assert states(status) == {
        "nan": "diverged",
        "raises": "failed",
        "overfits": "completed",
        "rising": "completed",
    }
    assert (status["best"]["trial"], status["best"]["value"], status["best"]["epoch"]) == (
        2,
        0.99,
        2,
    )
    assert "ValueError: no good at 0.5" in capsys.readouterr().out
    kept = sorted(path.name[:10] for path in (lab.home / "sweeps/toy/trials/0002").glob("epoch-*"))
    assert kept == ["epoch-0002"]
    lab.assert_mirrored()
    failed = lab.runs()[1][1]
    assert failed.info.status == "FAILED"
    with open(lab.mlflow().download_artifacts(failed.info.run_id, "traceback.txt")) as file:  # noqa: PTH123
        assert "in step" in file.read()


def test_the_same_error_aborts_and_is_retried_once_mended(lab):
    lab.define(trials=30, epochs=1)
    (lab.faults / "raises").touch()
    with pytest.raises(RunError, match=r"(?s)failed the same way.*no good at"):
        lab.sweep()
    assert len(lab.status()["trials"]) <= 6
    lab.assert_mirrored()

    (lab.faults / "raises").unlink()
    status = lab.sweep("budget.trials=8")
    assert [trial["state"] for trial in status["trials"]] == ["completed"] * 8
    lab.assert_mirrored()
    assert "trocar.error" not in lab.runs()[1][0].data.tags


def test_a_sweep_without_a_winner_fails_and_may_be_redefined(lab):
    lab.define(trials=2, params={"x": {"uniform": [0, 1]}, "shape": "raises"})
    with pytest.raises(RunError, match="No trial has a score"):
        lab.sweep()
    assert lab.sweep("params.shape=rising")["best"]["epoch"] == 3


def test_a_finished_sweep_is_left_alone_then_cleaned_and_extended(lab):
    first = lab.sweep("search.sampler=tpe")
    begun, best = len(lab.trained()), first["best"]
    assert lab.sweep("search.sampler=tpe")["trials"] == first["trials"]
    assert len(lab.trained()) == begun

    trials = lab.home / "sweeps/toy/trials"
    checkpoints = set(trials.glob("*/epoch-*"))
    assert "Add --yes" in invoke("clean", "toy", "--home", lab.home)
    assert set(trials.glob("*/epoch-*")) == checkpoints
    freed = trocar.clean("toy", home=lab.home)
    winner = lab.checkpoint(best["trial"], best["epoch"])
    assert freed
    assert winner in set(trials.glob("*/epoch-*")) == checkpoints - set(freed)
    assert lab.status()["best"] == best

    second = lab.sweep("search.sampler=tpe", "budget.trials=14")
    assert len({trial["params"]["x"] for trial in second["trials"]}) == 14
    for before, after in zip(first["trials"], second["trials"], strict=False):
        assert (before["params"], before["run_id"]) == (after["params"], after["run_id"])
    lab.assert_mirrored()


def test_a_sweep_is_steered_past_the_edge_of_a_range(lab, capsys):
    starts = {"start": [{"x": x} for x in (0.1, 0.2, 0.3, 0.4)]}
    lab.define(trials=4, params={"x": {"uniform": [0, 0.4]}}, search=starts)
    first = lab.sweep()
    (edge,) = first["edges"]
    assert (edge["name"], edge["side"], edge["override"]) == (
        "x",
        "high",
        "params.x.uniform=[0, 0.8]",
    )
    for output in (capsys.readouterr().out, invoke("status", "toy", "--home", lab.home)):
        assert "To widen it: 'params.x.uniform=[0, 0.8]'" in output

    second = lab.sweep(edge["override"], "budget.trials=10")
    for before, after in zip(first["trials"], second["trials"], strict=False):
        assert (before["params"], before["run_id"]) == (after["params"], after["run_id"])
    assert second["trials"][second["best"]["trial"]]["params"]["x"] > 0.4
    assert [change["first_trial"] for change in second["space_changes"]] == [4]
    assert "before trial 4: params.x.uniform: [0, 0.4] -> [0, 0.8]" in capsys.readouterr().out
    assert not lab.repeats()
    lab.assert_mirrored()
    assert lab.sweep() == second
    assert "still apply: 'params.x.uniform=[0, 0.8]' budget.trials=10" in capsys.readouterr().out
    with pytest.raises(InputError, match="outside the space"):
        lab.sweep("params.x.uniform=[0, 0.4]")
    assert json.loads(invoke("status", "toy", "--json", "--home", lab.home)) == second


def test_impossible_resources_are_refused_before_training(lab):
    with pytest.raises(InputError, match="a trial needs 1 CPU and 64 GPU, which no node has"):
        lab.sweep("resources.gpus=64")
    assert not lab.trained()


def test_every_slot_is_used_even_by_short_legs(lab):
    lab.define(trials=40, epochs=1, params={"x": {"uniform": [0, 1]}, "sleep": 0.1})
    lab.sweep()
    assert len({line["worker"] for line in lab.trained()}) == 2


def test_hung_and_crashing_trials_fail_without_stopping_the_rest(lab):
    lab.define(trials=None, params={"shape": {"grid": ["hangs", "crashes", "rising"]}})
    status = lab.sweep("budget.timeout_minutes=0.05")

    assert states(status) == {"hangs": "failed", "crashes": "failed", "rising": "completed"}
    assert "timed out" in status["trials"][0]["error"]
    assert "in step" in lab.record().trials[0].failure.traceback
    assert "worker died" in status["trials"][1]["error"]
    hang, crash, none = (trial["traceback"] for trial in status["trials"])
    assert "in step" in Path(hang).read_text()
    assert "The end of its output.log" in Path(crash).read_text()
    assert none is None
    shown = invoke("status", "toy", "--home", lab.home)
    assert all(part in shown for part in ("Trial 0 failed: timed out", hang, crash))


def test_finalists_are_confirmed_with_fresh_seeds(lab, capsys):
    lab.define(params={"x": {"uniform": [0, 1]}, "shape": "noisy"})
    assert not lab.sweep()["best"]["confirmed"]
    assert "(one seed)" in capsys.readouterr().out

    status = lab.sweep("confirm={finalists: 2, seeds: 3}")
    repeats = [trial for trial in status["trials"] if trial["confirms"] is not None]
    assert len(repeats) == 9
    assert len({trial["seed"] for trial in repeats} - {0}) == 3
    first, second, baseline = status["finalists"]
    assert first["mean"] >= second["mean"] >= baseline["mean"]
    assert status["baseline"] == {
        "trial": 0,
        "value": baseline["mean"],
        "gain": first["mean"] - baseline["mean"],
        "exceeds_noise": True,
        "confirmed": True,
    }
    own = sorted(trial["value"] for trial in repeats if trial["confirms"] == first["trial"])
    assert first["mean"] == pytest.approx(sum(own) / 3)
    assert status["best"]["value"] == own[1]
    output = capsys.readouterr().out
    assert output.count("Confirming 3 finalists") == 1
    assert "over 3 fresh seeds" in output
    lab.assert_mirrored()


def test_an_hours_budget_ends_with_its_leader_at_full_length(lab):
    lab.define(
        params={"x": {"uniform": [0, 1]}, "sleep": 0.2}, budget={"epochs": 9, "hours": 0.002}
    )
    status = lab.sweep()
    assert status["trials"][status["best"]["trial"]]["state"] == "completed"


@pytest.mark.parametrize(
    ("peak", "share"), [(0.05, 0.25), (0.25, 0.33), (0.35, 0.5), (0.4, 1), (0.9, 1)]
)
def test_gpus_are_packed_with_room_to_spare(peak, share):
    assert packed_share(peak) == share
    assert Share(1, share).fits_in(Share(64, 2)) == 2 * int(1 / share)


def test_a_sweep_in_this_process_stops_resumes_and_ends_as_on_ray(lab, shared_ray):
    lab.sweep("name=on-ray", "resources.concurrency=1")
    record, store, display = start_record(lab), Home.at(lab.home).sweep("toy"), Display(True)

    def run(check):
        files = InputFiles(record.space, lab.home)
        coordinator = Coordinator(record, store, Planner(record), files, display, check)
        with store.driving(), display.following(record):
            DirectExecutor("cpu").run(coordinator)
        coordinator.finish()

    with pytest.raises(ZeroDivisionError):
        run(lambda: 1 / (3 - len(record.trials)))
    run(lambda: None)

    def results(name):
        return [(t["params"], t["state"], t["value"]) for t in lab.status(name)["trials"]]

    assert results("toy") == results("on-ray")
    assert lab.checkpoints("toy") == lab.checkpoints("on-ray")
