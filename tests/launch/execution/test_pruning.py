"""Pruning, on simulated sweeps whose checkpoints are only names."""

import math
import random
from itertools import count

import pytest

from tests.launch.search import simulation
from tests.launch.search.simulation import extend, make_record, rising
from trocar.analysis.retention import worth_keeping
from trocar.execution.keeper import Keeper
from trocar.execution.plan import checkpoint_counts
from trocar.execution.pruning import Pruner
from trocar.search.planner import Planner
from trocar.storage.home import Home


def noise(params, epoch):
    return random.Random(f"{params['x']} {epoch}").gauss(0, 1)


CURVES = {
    "rising": rising,
    "noisy": lambda p, epoch: rising(p, epoch) + 0.05 * noise(p, epoch),
    "overfitting": lambda p, epoch: rising(p, epoch) - 0.02 * epoch,
    "crossing": lambda p, epoch: p["x"] * (1 - math.exp(-epoch / (1 + 20 * p["x"]))),
    "flat": lambda p, epoch: 0.5,
    "diverging": lambda p, epoch: None if epoch > 5 and noise(p, 0) > 0.5 else rising(p, epoch),
}


class Disk:
    """Runs a sweep with a pruner, and writes checkpoints as a leg does."""

    def __init__(self, record, path, monkeypatch):
        self.record, keeper = record, Keeper(record, Home.at(path).sweep("toy"))
        self.peak, self.out, self.retrained = 0, [], []
        disk = self

        class PruningPlanner(Planner):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                disk.pruner, self.turns = Pruner(record, keeper, self), count()

            def next_leg(self, busy, seconds_left):
                disk.write(busy)
                if next(self.turns) % 10 == 0:
                    disk.peak = max(disk.peak, disk.count())
                    disk.pruner.prune(busy)
                if trial := super().next_leg(busy, seconds_left):
                    record.begin_leg(trial)
                    disk.out.append(trial)
                    if trial.epochs and trial.epochs not in trial.checkpoints:
                        disk.retrained.append(trial.number)
                return trial

        monkeypatch.setattr(simulation, "Planner", PruningPlanner)

    def write(self, busy=()):
        ended = [trial for trial in self.out if trial.number not in busy and trial.epochs]
        self.out = [trial for trial in self.out if trial.number in busy]
        for trial in ended:
            epochs = {trial.epochs, trial.best_epoch(self.record.goal)}
            self.record.name_checkpoints(trial, {epoch: f"epoch-{epoch:04d}" for epoch in epochs})

    def count(self):
        return sum(len(trial.checkpoints) for trial in self.record.trials)

    def run(self, curve, **options):
        self.record.update(finished=False)
        legs = simulation.run(self.record, curve, **options)
        self.write()
        if "legs" not in options:
            self.record.update(finished=True)
            self.pruner.prune()
        return [(trial.number, target) for _, trial, target in legs]

    def has_best(self, number):
        trial = self.record.trials[number]
        return trial.best_epoch(self.record.goal) in trial.checkpoints


def new_record(**budget):
    return make_record(budget=budget, search={"sampler": "random", "first_rung": 1})


@pytest.mark.parametrize("shape", CURVES)
def test_pruning_frees_the_disk_and_changes_no_decision(shape, tmp_path, monkeypatch):
    unpruned = simulation.run(new_record(trials=200), CURVES[shape])
    disk = Disk(new_record(trials=200), tmp_path, monkeypatch)
    assert disk.run(CURVES[shape]) == [(trial.number, target) for _, trial, target in unpruned]
    assert not disk.retrained
    assert all(map(disk.has_best, worth_keeping(disk.record)))
    peak, left = checkpoint_counts(disk.record.space, 200, workers=2)
    assert disk.count() <= left <= 40
    assert disk.peak <= peak <= 110


def test_the_estimate_allows_for_the_further_trials_that_gp_finishes(tmp_path, monkeypatch):
    """With many parameters, it keeps finding better trials."""
    params = dict.fromkeys("abcdefgh", simulation.UNIT)
    disk = Disk(make_record(params, budget={"trials": 60, "epochs": 9}), tmp_path, monkeypatch)
    disk.run(lambda params, epoch: epoch - sum((x - 0.7) ** 2 for x in params.values()))
    peak, left = checkpoint_counts(disk.record.space, 60, workers=2)
    assert sum(trial.epochs == 9 for trial in disk.record.trials) > 2 * 60 / 9
    assert disk.count() <= left <= 2 * disk.count()
    assert disk.peak <= peak


def test_a_sweep_of_the_default_size_keeps_every_best_checkpoint(tmp_path, monkeypatch):
    disk = Disk(new_record(), tmp_path, monkeypatch)
    disk.run(CURVES["noisy"])
    assert all(map(disk.has_best, range(20)))


def test_what_was_pruned_is_promoted_only_by_a_larger_budget(tmp_path, monkeypatch):
    """Once the first trials are pruned, all that follow are worse."""
    disk = Disk(new_record(hours=0.08), tmp_path, monkeypatch)
    order = {}

    def curve(params, epoch):
        return rising(params, epoch) - (order.setdefault(params["x"], len(order)) > 50)

    disk.run(curve, legs=90)
    assert any(map(disk.record.is_given_up, disk.record.trials))
    disk.run(curve)
    assert not disk.retrained
    extend(disk.record, hours=0.12)
    disk.run(curve)
    assert disk.retrained


def test_a_sweep_begun_before_pruning_existed_is_left_alone(tmp_path, monkeypatch):
    disk = Disk(new_record(trials=60), tmp_path, monkeypatch)
    disk.record.update(keeps_all=True)
    disk.run(CURVES["overfitting"])
    assert all(map(disk.has_best, range(60)))
    assert disk.count() > 60
