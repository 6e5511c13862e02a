"""A trial that breaks a constraint keeps its best score, and is marked wherever that is shown."""

from dataclasses import asdict

import pytest

import trocar
from tests.launch.cli.test_cli import invoke
from tests.launch.records import memory_record, start_record
from trocar.analysis.ranking import winner
from trocar.analysis.tables import trial_rows
from trocar.reporting.ablation import ablation
from trocar.reporting.effects import analyses
from trocar.reporting.page import render
from trocar.search.scores import Scores
from trocar.storage.home import Home
from trocar.tracking.entries import best_scores, trial_tags
from trocar_spaces import load_space
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.goal import Goal

LIMIT = {"val/cost": {"max": 5}}
SCORES = (0.1, 0.8, 0.9, 0.7)


def add(record, choices, first_cost, scores=SCORES):
    """The cost grows by 1 in each epoch."""
    trial = record.add_trial(choices, len(scores))
    for index, score in enumerate(scores):
        metrics = {"val/score": score, "val/cost": first_cost + index}
        record.add_epoch(trial, index + 1, Epoch(metrics, 1, 0), index)
    return trial


@pytest.fixture
def record(lab):
    """Trial 0 always meets the limit, trial 1 never, and trial 2 for two epochs."""
    lab.define(3, 4, {"x": {"grid": [0, 1, 2]}}, constraints=LIMIT, search={})
    made = start_record(lab)
    for x, cost in enumerate([0, 6, 4]):
        add(made, {"x": x}, cost, [score + x / 100 for score in SCORES])
    return made


def test_it_keeps_its_best_score_and_weights_and_cannot_win(lab, record):
    values = [trial["value"] for trial in lab.status()["trials"]]
    assert values == pytest.approx([0.9, 0.91, 0.82])
    assert [trial.best_epoch(record.goal) for trial in record.trials] == [3, 3, 2]
    assert list(Scores(record).best[:, 1]) == values
    assert winner(record).number == 0


def test_it_is_marked_everywhere(lab, record):
    assert [t["broken_constraints"] for t in lab.status()["trials"]] == [[], ["val/cost"], []]
    mark = "completed, breaks the limit on val/cost"
    assert invoke("status", "toy", "--home", lab.home).count("completed, breaks") == 1
    assert render([record], Home.at(lab.home)).count(mark) == 1
    assert [row["broken_constraints"] for row in trial_rows([record])] == [None, "val/cost", None]
    tags = [trial_tags(record, trial)["trocar.broken_constraints"] for trial in record.trials]
    assert tags == ["none", "val/cost", "none"]
    assert best_scores(record, record.trials[1]) == {"val/score": 0.91, "val/cost": 8, "epoch": 3}
    assert ablation(record).rows[1][-1] == "breaks a constraint"


def test_cells_are_marked_even_if_none_can_win():
    record = memory_record({"x": {"grid": [0, 1]}}, 4, constraints=LIMIT)
    for x in (0, 1):
        add(record, {"x": x}, 6)
    assert [row[-1] for row in ablation(record).rows] == ["breaks a constraint"] * 2


def test_a_parameter_that_only_moves_the_cost_has_no_effect():
    search = {"early_stopping": False}
    record = memory_record({"x": {"uniform": [0, 1]}}, 4, constraints=LIMIT, search=search)
    for index in range(30):
        add(record, {"x": index / 30}, index / 3, [s + index * 7 % 5 / 100 for s in SCORES])
    (analysis,) = analyses(record)
    assert not analysis.findings
    assert analysis.values.min() == pytest.approx(0.85)
    assert list(analysis.broken) == [index > 15 for index in range(30)]


def test_an_earlier_formats_sweep_shows_that_score_and_keeps_the_weights_that_it_has(lab, record):
    stored = {key: value for key, value in asdict(record.header).items() if "keeps" not in key}
    record.annotate("header", stored | {"format": 2, "began_as": 2})
    record = lab.record()
    trial = record.trials[1]
    assert (trial.value(record.goal), trial.best_epoch(record.goal)) == (0.91, 1)
    history = [epoch.metrics for epoch in trial.history]
    assert record.recipe(trial, lab.home).goal.best_epoch(history) == 1


def test_an_earlier_releases_training_is_not_trained_again(lab, monkeypatch):
    # No epoch meets the limit. The first comes closest, and the second scores best.
    lab.define(epochs=4, params={"shape": "overfits"}, constraints=LIMIT)
    toy = load_space(lab.file).pipeline_class()
    step = toy.step
    monkeypatch.setattr(toy, "step", lambda self: step(self) | {"val/cost": 5 + self.epoch})
    with monkeypatch.context() as earlier:
        earlier.setattr(Goal, "epoch_merit", Goal.merit)
        stored = trocar.train(lab.file, home=lab.home)
    assert trocar.train(lab.file, home=lab.home) == stored
    assert (stored["epoch"], len(lab.trained())) == (1, 4)
