import json
import math
import random
import subprocess
import sys

import numpy as np
import optuna
import pytest

from benchmarks.search_replay.product import Trocar, reversed_scores
from benchmarks.search_replay.replay import replay
from benchmarks.search_replay.stock import Asha, Gp, Optuna, PauseAndPromote, Tpe
from benchmarks.search_replay.summary import curve, speedup
from benchmarks.search_replay.tasks import Task
from tests.programs import REPOSITORY
from trocar.analysis.ranking import ranked


@pytest.fixture(scope="module")
def task():
    """Scores rise with `rate`, and the last row diverges at once."""
    rows = [
        {"rate": 1.1**index, "depth": index % 3, "head": "ab"[index % 2]} for index in range(61)
    ]
    curves = [[index * epoch / 50 for epoch in range(1, 51)] for index in range(60)]
    return Task.of("toy_task", rows, [*curves, [math.nan]])


def test_regret_and_speedup_by_hand(task):
    assert task.regret(np.array([59, 44, 29, 0])).tolist() == [0, 0.5, 1, 1]
    regrets = np.array([[[1, 0.2], [1, 0.4], [1, 0.9]], [[0.5, 0], [0.5, 0], [0.5, 0]]])
    assert curve(regrets).tolist() == [0.75, 0.2]
    assert speedup(np.array([0.9, 0.2, 0.1, 0]), np.array([1, 1, 1, 0.2])) == 2
    assert speedup(np.array([0.9, 0.3]), np.array([1, 0.2])) == 0


def test_the_baseline_stops_what_rays_asha_stops():
    from ray.tune.schedulers.async_hyperband import _Bracket

    class Trial:
        def __init__(self, number):
            self.trial_id = number

    ours, rays, rng = Asha(), _Bracket(1, 50, 4, 0), random.Random(0)
    lengths = set()
    for number in range(400):
        for epoch in range(1, 50):
            score = round(rng.random(), 1)
            goes_on = rays.on_result(Trial(number), epoch, score) == "CONTINUE"
            assert ours.goes_on(epoch, score) == goes_on
            if not goes_on:
                break
        lengths.add(epoch)
    assert lengths == {1, 4, 16, 49}


@pytest.mark.filterwarnings("ignore:The value nan")
def test_the_baseline_picks_what_it_would_through_ask_and_tell(task):
    stock = Optuna(task, 0, Tpe, first=[{"rate": 1.1**7 + 0.01, "depth": 1, "head": "b"}])
    study = optuna.create_study(direction="maximize")
    for _ in range(15):
        row = stock.assign()
        stock.report(row, 1, task.curves[row][0], last=True)
        study.enqueue_trial(stock.table[row])
        study.tell(study.ask(stock.distributions), task.curves[row][0])
    assert stock.used[0] == 7

    class Watched(optuna.samplers.TPESampler):
        def _compute_acquisition_func(self, samples, below, above):
            rows = {
                name: np.array([kind.to_internal_repr(stock.table[row][name]) for row in unused])
                for name, kind in stock.distributions.items()
            }
            self.best = unused[super()._compute_acquisition_func(rows, below, above).argmax()]
            return super()._compute_acquisition_func(samples, below, above)

    unused, study.sampler = list(stock.unused), Watched()
    study.ask(stock.distributions)
    assert stock.assign() == study.sampler.best


def test_the_promoting_baseline_carries_on_with_the_best_of_three():
    search = PauseAndPromote(range(9))
    for row, score in enumerate([0.1, 0.3, 0.2]):
        assert search.assign() == row
        assert not search.report(row, 1, score, last=False)
    assert [search.assign(), search.assign()] == [1, 3]
    assert [search.report(1, epoch, 0.5, last=False) for epoch in (2, 3)] == [True, False]


def test_optunas_gp_picks_good_rows(task):
    stock = Optuna(task, 0, Gp)
    for _ in range(12):
        row = stock.assign()
        stock.report(row, 1, task.curves[row][0], last=True)
    assert min(stock.used[10:]) > 45


def test_the_replay_spends_its_epochs_and_can_be_reversed(task):
    search = Trocar(task, 0)
    regrets = replay(task, search, 150, whole=True)
    trials = search.record.trials
    assert sum(trial.epochs + bool(trial.failure) for trial in trials) == 150
    best = max(trial.value(search.record.goal) for trial in trials if trial.scored)
    assert regrets[-1] == min(1, (59 - best) / 30)
    opposite = reversed_scores(search.record)
    assert ranked(opposite.trials, opposite.goal)[-1].value(opposite.goal) == -best


def test_the_command_on_recorded_curves(reference, tmp_path):
    # On the small tables all strategies end level, so which leads in a short run is chance.
    tables = {"tasks": "ts_patch32_gru128_bs128", "earlier": "ts_patch32_gru64_avg_bs128"}
    for folder, table in tables.items():
        name = f"{table}.parquet"
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).symlink_to(reference / "data" / "curves" / folder / name)
    script = REPOSITORY / "benchmarks" / "search_efficiency.py"
    arguments = ["--tasks", "tasks", "--earlier", "earlier", "--json", "--seeds", "3"]
    printed = subprocess.check_output([sys.executable, script, *arguments], cwd=tmp_path)
    speedups = json.loads(printed)
    assert speedups.keys() == {"cold_speedup", "warm_speedup"}
    assert min(speedups.values()) > 1
