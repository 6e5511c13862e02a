import numpy as np
import pytest

from benchmarks import search_efficiency
from benchmarks.search import figures, race
from benchmarks.search.peers import KINDS
from benchmarks.search.replay import replay
from benchmarks.search.tasks import HELD_OUT, TUNING, Task, load


class Line:
    """Its best is x = 1, which starts worst, takes twice the mean time, and diverges above 0.9."""

    params, epochs = {"x": {"uniform": [0, 1]}}, 2

    def curve(self, config, epochs):
        return np.array([0.1 - config["x"] / 10, config["x"] if config["x"] <= 0.9 else np.nan])

    def noise(self, config, rng):
        return 0

    def cost(self, config):
        return 2 * config["x"]

    def value(self, config):
        return config["x"] if config["x"] <= 0.9 else -np.inf

    def reference(self):
        return {"best": 0.9, "median": 0.5, "cost": 1}


class InTurn:
    """Trains these values to full length, one at a time."""

    def __init__(self, *values):
        self.waiting, self.busy = list(enumerate(values)), False

    def assign(self):
        if self.busy or not self.waiting:
            return None
        (number, x), self.busy = self.waiting.pop(0), True
        return number, {"x": x}

    def report(self, number, epoch, score, seconds):
        self.busy = epoch < 2
        return self.busy


def test_a_replay_charges_epochs_and_legs_and_judges_the_leader():
    # The epochs end after 1.45, 2.65, 4.5, 6.1, 8.35 and 10.35. A full training is 2 of those.
    budgets = np.array([1.4, 1.5, 6, 6.2, 11]) / 2
    regrets = replay(Task(Line()), InTurn(0.6, 0.8, 1.0), 0, budgets)
    assert regrets == pytest.approx([1, 0.75, 0.75, 0.25, 0.25])


def test_a_speedup_counts_from_when_trocar_stays_as_good():
    ours = np.where((figures.BUDGETS >= 10) | (figures.BUDGETS == 2), 0.1, 0.5)
    match = figures.Match(30, "peer", np.array([ours, ours]), np.array([0.1, 0.3]))
    assert match.speedup() == 3
    assert match._replace(theirs=np.array([0.05, 0.1])).speedup() == 0


def test_a_peer_is_dropped_only_when_it_is_clearly_behind():
    tasks, noise = np.arange(8.0), np.resize([0.1, -0.1], 8)
    assert race.is_behind(tasks + noise + 0.1, {"best": tasks})
    assert not race.is_behind(tasks + noise + 0.01, {"best": tasks})
    assert not race.is_behind(tasks[:3] + 1, {"best": tasks})


def test_no_reported_task_was_tuned_on():
    assert not any(set(TUNING[family]) & set(HELD_OUT[family]) for family in TUNING)


@pytest.mark.parametrize("family", ["dl", "fcnet", "endoscapes"])
@pytest.mark.parametrize("kind", ["promote", "tpe"])
def test_the_stored_runs_are_what_the_peers_give(reference, family, kind):
    task = load(reference, family, HELD_OUT[family][0])
    regrets = replay(task, KINDS[kind][0](task, 0, 1), 0, race.BUDGETS[:5])
    assert regrets == pytest.approx(race.stored(family)[f"{kind}-1"][0, 1:6], abs=1e-4)


def test_the_table_and_the_picture(reference, tmp_path):
    ours = np.array([search_efficiency.search(reference, "fcnet", "cold", 30, n) for n in (0, 1)])
    matches = figures.against_best(ours, race.stored("fcnet"))
    assert [match.budget for match in matches] == [10, 30]
    assert figures.table({"fcnet": matches}).count("| fcnet |") == 2
    figures.plot({"fcnet": ours}, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
