"""Sweeping functions, from a space file and from Python, and keeping trials apart."""

import functools
import signal
import sys
import threading
import time
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import yaml

import trocar
from tests.programs import succeed
from trocar import InputError, RunError
from trocar_trainables.user_code.sources import libraries_of

UNIT = {"x": {"uniform": [0, 1]}}
SCORE = {"score": "max"}


@pytest.fixture
def sweep(lab):
    def run(function, params=UNIT, trials=1, epochs=None, metrics=SCORE, **keys):
        budget = {"trials": trials} | ({"epochs": epochs} if epochs else {})
        keys = {"name": "toy", "budget": budget, "resources": {"gpus": 0}} | keys
        return trocar.sweep(function, params, metrics=metrics, home=lab.home, **keys)

    return run


@pytest.fixture
def define(lab):
    def write(code, trials=1, **keys):
        module = f"code_{lab.folder.name}"
        (lab.folder / f"{module}.py").write_text(dedent(code))
        space = {"pipeline": f"{module}:train", "metrics": SCORE, "budget": {"trials": trials}}
        lab.file.write_text(yaml.safe_dump(space | {"params": UNIT} | keys))

    return write


def test_a_generator_is_stopped_early_and_its_curves_are_in_mlflow(lab, sweep):
    spent = lab.folder / "spent"

    def train(x):
        for epoch in range(1, 10):
            with spent.open("a") as file:
                file.write(".")
            yield {"val/score": (1 - (x - 0.7) ** 2) * (1 - 0.5**epoch), "loss": 1 / epoch}

    status = sweep(train, trials=14, epochs=9, metrics={"val/score": "max"})
    assert len(spent.read_text()) == sum(t["epochs"] for t in status["trials"]) < 0.7 * 14 * 9
    assert status["trials"][status["best"]["trial"]]["state"] == "completed"
    assert lab.runs()[1][0].data.metrics["loss"] == 1 / 9
    lab.assert_mirrored()


@pytest.mark.parametrize("returned", [0.5, np.float32(0.5), {"score": 0.5, "model": object}])
def test_a_function_may_return_its_score(sweep, returned):
    status = sweep(lambda x: returned, trials=4)
    assert [(t["state"], t["value"]) for t in status["trials"]] == [("completed", 0.5)] * 4


def test_a_callable_object_may_be_a_generator_and_a_partial_keeps_its_seed(sweep):
    class Trainer:
        def __call__(self, x):
            yield from (1, 2)

    assert sweep(Trainer())["trials"][0]["epochs"] == 2
    fixed = functools.partial(lambda x, seed: seed, seed=7)
    assert sweep(fixed, name="other")["best"]["value"] == 7


def test_a_generator_with_a_checkpoint_pauses(lab, sweep):
    starts = lab.folder / "starts"

    def train(x, checkpoint, epochs=4):
        state = checkpoint / "epoch"
        first = int(state.read_text()) if state.exists() else 0
        with starts.open("a") as file:
            print(x, first, file=file)
        for epoch in range(first + 1, epochs + 1):
            state.write_text(str(epoch))
            yield x * epoch

    status = sweep(train, {"x": {"choice": [1, 2, 3]}}, trials=3)
    assert sorted(starts.read_text().splitlines()) == ["1 0", "2 0", "3 0", "3 1", "3 3"]
    assert status["best"]["value"] == 12


def test_arguments_come_from_the_space_the_defaults_and_trocar(lab, define):
    code = """
        import pathlib
        class Default: ...

        def train(x, seed, output, root: pathlib.Path, json=2, checkpoint="bert", kind=Default):
            assert (checkpoint, kind, root.is_dir()) == ("bert", Default, True)
            (output / "model").touch()
            return seed + json
    """
    define(code, params=UNIT | {"root": "faults"}, search={"seed": 5})
    (trial,) = lab.sweep()["trials"]
    assert (trial["value"], trial["resolved_params"]["json"]) == (7, 2)
    assert (lab.home / "sweeps/toy/trials/0000/output/model").exists()


def test_trocars_call_reports_epochs_and_does_nothing_outside_a_sweep(lab, sweep):
    def train(x, epochs):
        for epoch in range(epochs):
            trocar.log({"val/loss": -epoch})
            trocar.log(score=np.float64(epoch))
        return "done"

    assert train(0, 2) == "done"
    sweep(functools.partial(lambda x, epochs: train(x, epochs) and None), epochs=2)
    history = [epoch.metrics for epoch in lab.record().trials[0].history]
    assert history == [{"score": 0, "val/loss": 0}, {"score": 1, "val/loss": -1}]


def test_a_script_that_reports_once_is_not_stopped_before_its_end(lab, sweep):
    def train(x, epochs):
        trocar.log(score=x)
        time.sleep(0.05)

    status = sweep(train, trials=6, resources={"gpus": 0, "concurrency": 1})
    assert {trial["state"] for trial in status["trials"]} == {"completed"}


def test_trials_that_tie_at_a_rung_go_on(sweep):
    def train(x):
        yield from (0, 0, x)

    status = sweep(train, trials=6, epochs=3, search={"sampler": "random"})
    assert [trial["epochs"] for trial in status["trials"]] == [3] * 6


def test_the_hours_stop_a_trial_that_does_not_lead(sweep):
    def train(x):
        for _ in range(200):
            time.sleep(0 if x else 0.1)
            yield x

    budget = {"hours": 3 / 3600, "epochs": 200}
    resources = {"gpus": 0, "concurrency": 2, "cpus": 0.5}
    status = sweep(train, {"x": {"grid": [1, 0]}}, budget=budget, resources=resources)
    assert [trial["state"] for trial in status["trials"]] == ["completed", "stopped"]


def test_a_stopped_generator_runs_its_cleanup(lab, sweep):
    def train(x, output):
        with (output / "log").open("w") as log:
            while True:
                log.write(".")
                yield x

    sweep(train, epochs=2)
    assert (lab.home / "sweeps/toy/trials/0000/output/log").read_text() == "..."


def test_a_function_that_never_saves_its_checkpoint_runs_to_its_end(sweep, capsys):
    def train(x, checkpoint):
        yield from (x, x, x)

    assert [trial["epochs"] for trial in sweep(train, trials=3, epochs=3)["trials"]] == [3] * 3
    assert capsys.readouterr().out.count("saved no checkpoint") == 1


def test_finalists_are_repeated_on_fresh_seeds(sweep):
    status = sweep(lambda x: x + np.random.rand() / 100, trials=3, confirm={"finalists": 2})
    assert [len(set(finalist["values"])) for finalist in status["finalists"]] == [3, 3]


def test_no_trial_inherits_anothers_state(lab, define):
    code = """
        import multiprocessing, os, signal, torch
        calls = []

        def train(x):
            assert torch.get_default_dtype() == torch.float32 and not calls
            assert not torch.cuda._is_in_bad_fork()
            calls.append(x)
            torch.set_default_dtype(torch.float64)
            multiprocessing.set_start_method("spawn")
            signal.signal(signal.SIGUSR1, print)
            return os.getpid()

        # In a process that is forked afterwards, these would break CUDA, and hang OpenMP.
        torch.cuda.is_available()
        torch.set_num_threads(2)
        torch.ones(1 << 20).sum()
    """
    define(code, trials=3, resources={"gpus": 0, "concurrency": 1})
    lab.run("sweep", lab.file)  # The driver imports the module too, so not in this process.
    assert len({trial["value"] for trial in lab.status()["trials"]} - {None}) == 3


def test_a_library_is_not_imported_before_the_variables_that_it_reads(tmp_path):
    file = tmp_path / "train.py"
    file.write_text("import json, mine, timm")
    assert libraries_of([], [file]) == ["torch._dynamo", "timm"]
    file.write_text("import os\nos.environ['HF_HOME'] = 'here'\nimport timm")
    assert libraries_of([], [file]) == ["torch._dynamo"]


def fails(x):
    raise ValueError("no good")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (fails, r"test_functions.py.*ValueError: no good"),
        (lambda x: None, "It gave no 'score'"),
        (lambda x: "high", "gave a str as 'score'"),
        (lambda x: {"scores": 1}, "did you mean 'scores'"),
        (lambda x: signal.raise_signal(signal.SIGTERM), "ended by signal 15"),
        (lambda x: sys.exit(3), r"sys.exit\(3\)"),
    ],
)
def test_a_failure_names_its_cause(sweep, function, message):
    with pytest.raises(RunError, match=f"(?s){message}"):
        sweep(function)


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda x: 1, {"metrics": None}, "metrics: is required"),
        (lambda xs: 1, {}, "params.xs: is required"),
        (lambda xs=1: 1, {}, "did you mean 'xs'"),
        (lambda x: 1, {"params": {"x": {"choice": [Path, int]}}}, "params: .* Give names"),
        (lambda x, lock=threading.Lock(): 1, {}, "cannot go to another process"),  # noqa: B008
        (Path, {}, "is no function"),
    ],
)
def test_what_cannot_be_swept_is_refused_by_name(sweep, function, keys, message):
    with pytest.raises(InputError, match=message):
        sweep(function, **keys)


NOTEBOOK = """
import argparse, pickle, sys, numpy as np, trocar
{above}
class Model:
    names = {{"b", "a", "c"}}
    def score(self, x):
        return -abs(x - data.mean()) * {scale}
def train(x):
    return pickle.loads(pickle.dumps(Model())).score(x) * settings.rate
data, settings = np.arange({rows}) / 10, argparse.Namespace(rate={rate})
try:
    trocar.sweep(train, {{"x": {{"uniform": [0, 1]}}}}, metrics={{"score": "max"}}, home="home",
        budget={{"trials": {trials}}}, resources={{"gpus": 0}}, quiet=True)
    assert "ray" not in sys.modules
except trocar.InputError as error:
    print(error)
"""


def test_a_notebooks_function_resumes_unless_it_or_its_data_has_changed(lab):
    def run_cell(**changes):
        cell = NOTEBOOK.format(
            **{"above": "", "scale": 1, "rows": 5, "rate": 1, "trials": 2} | changes
        )
        return succeed(sys.executable, "-c", cell, cwd=lab.folder)

    assert run_cell() == run_cell(above="\n\nother = 1", trials=3) == ""
    assert len(lab.status("train")["trials"]) == 3
    for changes in ({"scale": 2}, {"rows": 6}, {"rate": 2}):
        assert "the function __main__:train has changed" in run_cell(**changes)
    assert not list(lab.home.glob("cache/*.pickle"))
    assert trocar.report("train", home=lab.home).exists()


LIST_RACING_IMPORTS = """
import sys, threading, trocar

class Watcher:
    def find_spec(self, name, path, target=None):
        is_mirroring = "mlflow-mirror" in {thread.name for thread in threading.enumerate()}
        is_library = name.partition(".")[0] not in sys.stdlib_module_names
        if is_mirroring and is_library and threading.current_thread() is threading.main_thread():
            print("racing:", name)

def train(x):
    yield from (x, x, x)

sys.meta_path.insert(0, Watcher())
trocar.sweep(train, {"x": {"uniform": [0, 1]}}, metrics={"score": "max"}, home=sys.argv[1],
    budget={"trials": 14, "epochs": 3}, resources={"gpus": 0}, search={"sampler": sys.argv[2]})
"""


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_without_ray_the_driver_imports_nothing_while_the_mirror_does(lab, sampler):
    printed = succeed(sys.executable, "-c", LIST_RACING_IMPORTS, lab.home, sampler)
    assert "Best: " in printed
    assert "racing:" not in printed
