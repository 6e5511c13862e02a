"""The trainers' callbacks, in real legs that pause as often as they can."""

import importlib
import sys
from contextlib import closing
from pathlib import Path

import pytest

import trocar
from trocar_spaces import load_space
from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.environment import environment
from trocar_trainables.runtime.checkpoints import Checkpoints
from trocar_trainables.runtime.isolation import ForkServer
from trocar_trainables.runtime.leg import Leg
from trocar_trainables.storage.folder import Folder

pytestmark = pytest.mark.slow


class Trial:
    def __init__(self, server, folder, function, metric, params):
        self.server, self.user_folder = server, folder / "user"
        self.params = {"folder": str(self.user_folder), "options": {}} | params
        keys = {"pipeline": f"tiny_trainers:{function}", "code": str(Path(__file__).parent)}
        keys |= {"metrics": {metric: "min"}, "budget": {"epochs": 4}, "folder": str(folder)}
        space = load_space(keys | {"params": self.params})
        self.recipe, self.script = space.recipe(self.params, 0, folder), space.script
        self.checkpoints = Checkpoints(Folder(folder / "trial"), "trial", space.goal)
        self.plain = getattr(importlib.import_module("tiny_trainers"), function)
        self.epochs, self.pauses, self.failure, self.has_ended = {}, [], None, False

    def run(self):
        while not (self.has_ended or self.failure or len(self.epochs) == 4):
            self.pauses += [len(self.epochs)] * bool(self.epochs)
            until, libraries = len(self.epochs) + 1, self.script.libraries()
            leg = Leg(self.recipe, self.checkpoints.salvaged(), until, 300, libraries=libraries)
            forked = self.server.start(leg, "cpu")
            while forked.pass_on(self._hear):
                pass
            assert forked.death is None
        return self

    def _hear(self, progress):
        self.epochs |= progress.epochs
        self.failure, self.has_ended = progress.failure, progress.has_ended

    def curve(self, metric):
        assert not self.failure, self.failure.traceback
        return [epoch.metrics[metric] for epoch in self.epochs.values()]

    def outside_a_sweep(self):
        unused = self.user_folder.with_name("unused")
        result = self.plain(
            **self.params | {"folder": unused.with_name("plain")}, checkpoint=unused
        )
        assert not unused.exists()
        return result

    def saved(self):
        files = self.checkpoints.salvaged().at(len(self.epochs)).state / "files"
        return sorted(path.name for path in files.iterdir())


@pytest.fixture(scope="module")
def server():
    with closing(ForkServer({"OMP_NUM_THREADS": "1"})) as started:
        yield started


@pytest.fixture
def paused(server, tmp_path):
    def run(function, metric, **params):
        return Trial(server, tmp_path, function, metric, params).run()

    return run


@pytest.mark.parametrize(
    ("params", "numbers"),
    [
        ({}, [1, 2, 3, 4]),
        ({"options": {"val_check_interval": 0.5}}, [1, 2, 3, 4]),
        ({"options": {"check_val_every_n_epoch": 2}}, [2, 4]),
        ({"options": {"limit_val_batches": 0}}, [1, 2, 3, 4]),
        ({"patience": 2}, [1, 2, 3]),
    ],
    ids=["plain", "twice an epoch", "every other epoch", "no validation", "stops itself"],
)
def test_lightning_pauses_without_changing_the_curve(paused, params, numbers):
    trial = paused("lightning", "train", **params)
    plain = trial.outside_a_sweep()["curve"]
    assert trial.curve("number") == numbers
    assert len(plain) == numbers[-1]
    assert trial.pauses[: len(numbers) - 1] == list(range(1, len(numbers)))
    for metric in filter(plain[-1].get, ["train", "val"]):
        assert trial.curve(metric) == pytest.approx([plain[n - 1][metric] for n in numbers], 1e-6)
    assert trial.saved() == ["sweep.0.pickle", "sweep.ckpt"]
    assert {path.parent.name for path in trial.user_folder.rglob("*.*")} == {"checkpoints"}


def test_lightning_reports_each_validation_if_its_length_is_in_steps(paused):
    options = {"max_epochs": None, "max_steps": 8, "val_check_interval": 2}
    trial = paused("lightning", "val", options=options)
    assert len(set(trial.curve("val"))) == 4
    assert trial.pauses == [1, 2, 3]
    last = trial.checkpoints.salvaged().at(4).state / "files/sweep.ckpt"
    assert sys.modules["torch"].load(last)["global_step"] == 8


@pytest.mark.parametrize(
    ("params", "steps"),
    [
        ({"options": {"eval_on_start": True}}, [4, 8, 12, 16]),
        ({"options": {"eval_strategy": "steps", "eval_steps": 3}}, [3, 6, 12, 16]),
        ({"options": {"eval_strategy": "steps", "eval_steps": 3, "max_steps": 12}}, [3, 6, 9, 12]),
        ({"options": {"eval_strategy": "no"}}, [4, 8, 12, 16]),
        ({"patience": 2}, [4, 8, 12]),
    ],
    ids=["plain", "by steps", "length in steps", "no evaluation", "stops itself"],
)
def test_transformers_pauses_without_changing_the_curve(paused, params, steps):
    metric = "loss" if params.get("options") == {"eval_strategy": "no"} else "eval_loss"
    trial = paused("bert", metric, **params)
    history = trial.outside_a_sweep()["history"]
    plain = {entry["step"]: entry[metric] for entry in history if metric in entry}
    assert trial.curve(metric) == pytest.approx([plain[step] for step in steps], 1e-6)
    assert max(plain) == steps[-1]
    assert trial.pauses == list(range(1, len(steps)))
    assert trial.saved() == [f"checkpoint-{steps[-1]}"]
    left = {path.name for path in trial.user_folder.iterdir()}
    assert left == {"config.json", "model.safetensors", "training_args.bin"}


@pytest.mark.parametrize("strategy", ["epoch", "best"])
def test_transformers_keeps_the_best_checkpoint_for_the_trainer_to_load(paused, strategy):
    options = {"save_strategy": strategy, "load_best_model_at_end": True}
    trial = paused("bert", "eval_loss", options=options)
    trial.outside_a_sweep()
    assert trial.pauses == [1, 2, 3]
    plain = trial.user_folder.with_name("plain")
    swept, best = (each / "model.safetensors" for each in (trial.user_folder, plain))
    assert swept.read_bytes() == best.read_bytes()


@pytest.mark.parametrize(("function", "metric"), [("lightning", "val"), ("bert", "eval_loss")])
def test_a_trainer_that_does_not_resume_fails(paused, function, metric):
    trial = paused(function, metric, resumes=False)
    assert list(trial.epochs) == [1]
    assert "=callback.resume_from)" in trial.failure.cause


@pytest.mark.parametrize(
    ("ranks", "reports"),
    [({}, True), ({"LOCAL_RANK": "1"}, False), ({"RANK": "2", "LOCAL_RANK": "0"}, False)],
)
def test_only_the_first_rank_reports(ranks, reports):
    with environment({hooks.ADDRESS: "unused"} | ranks):
        assert hooks.is_reporting() == reports


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "trocar_trainables.adapters.transformers", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"Install trocar\[transformers\]"):
        _ = trocar.TransformersCallback
