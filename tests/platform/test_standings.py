import math

import pytest

from tests.platform.records import add, start_record
from trocar.record.standings import finalists, too_close, winner
from trocar.summary import verdict
from trocar_trainables.failures import Failure
from trocar_trainables.goal import Goal


@pytest.fixture
def record(lab):
    """Trial 0 looks worse on one seed, and is better on three."""
    lab.define(epochs=1, confirm={"finalists": 2, "seeds": 3})
    record = start_record(lab)
    add(record, {"x": 0.1}, 0.7)
    add(record, {"x": 0.2}, 0.9)
    for finalist, values in enumerate([(0.79, 0.8, 0.81), (0.7, 0.71, 0.72)]):
        for seed, value in enumerate(values, 1):
            add(record, record.trials[finalist].choices, value, seed=seed, confirms=finalist)
    return record


def test_the_best_mean_wins_and_its_median_seed_ships(record):
    assert (winner(record).confirms, winner(record).value(record.goal)) == (0, 0.8)
    assert not too_close(finalists(record))


def test_finalists_within_the_noise_are_said_to_be(record):
    for seed, value in enumerate((0.95, 0.6), 4):
        add(record, {"x": 0.2}, value, seed=seed, confirms=1)
    assert "Trial 1 (0.7360 ± 0.1290) cannot be told apart from it." in verdict(record)


def test_a_lucky_newcomer_does_not_unseat_a_confirmed_winner(record):
    add(record, {"x": 0.3}, 0.99)
    assert winner(record).confirms == 0


def test_a_diverged_seed_counts_against_a_finalist_and_a_failed_one_does_not(record):
    record.set_failure(record.trials[2], Failure("error", "the node was lost"))
    assert winner(record).confirms == 0
    record.set_failure(record.trials[2], Failure("diverged", "NaN"))
    assert winner(record).confirms == 1
    assert any("Trial 0 is ranked down" in line for line in verdict(record))


def test_only_losses_and_objectives_can_diverge():
    names = ["loss", "train/loss", "val_loss", "score", "val/f1/blood_loss", "val/iou/hypoglossal"]
    assert Goal({"score": "max"}).diverged(dict.fromkeys(names, math.nan)) == names[:4]
