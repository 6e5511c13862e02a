import math
import random

import pytest

from tests.launch.records import add, memory_record
from trocar.analysis.ranking import finalists, too_close, winner
from trocar.analysis.ties import find_ties
from trocar.analysis.verdict import verdict
from trocar.reporting.ablation import ablation
from trocar.reporting.page import table_texts
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.goal import Goal


@pytest.fixture
def record():
    """Trial 0 looks worse on one seed, and is better on three."""
    record = memory_record({"x": {"uniform": [0, 1]}}, confirm={"finalists": 2, "seeds": 3})
    add(record, {"x": 0.1}, 0.7)
    add(record, {"x": 0.2}, 0.9)
    for finalist, values in enumerate([(0.79, 0.8, 0.81), (0.7, 0.71, 0.72)]):
        for seed, value in enumerate(values, 1):
            add(record, record.trials[finalist].choices, value, seed=seed, confirms=finalist)
    return record


def test_the_best_mean_wins_and_its_median_seed_is_promoted(record):
    assert (winner(record).confirms, winner(record).value(record.goal)) == (0, 0.8)
    assert not too_close(finalists(record), record.goal)
    assert verdict(record)[0].startswith("Winner so far: trial 0")


def test_finalists_within_the_noise_are_said_to_be(record):
    for seed, value in enumerate((0.95, 0.6), 4):
        add(record, {"x": 0.2}, value, seed=seed, confirms=1)
    assert "Trial 1 (0.7360 ± 0.1290) cannot be told apart from it." in verdict(record)
    assert verdict(record)[0] == "Tied for best so far: trials 0 and 1."


def test_a_lucky_newcomer_does_not_replace_a_confirmed_winner(record):
    add(record, {"x": 0.3}, 0.99)
    assert winner(record).confirms == 0


def test_a_diverged_seed_counts_against_a_finalist_and_a_failed_one_does_not(record):
    record.set_failure(record.trials[2], Failure("error", "the node was lost"))
    assert winner(record).confirms == 0
    record.set_failure(record.trials[2], Failure("diverged", "NaN"))
    assert winner(record).confirms == 1
    assert any("Trial 0 is ranked down" in line for line in verdict(record))


def grid(curves, repeats=()):
    """A cell for each curve. `repeats` holds the first cells' scores with fresh seeds."""
    names = "abcdefgh"[: len(curves)]
    confirm = {"finalists": len(repeats), "seeds": len(repeats[0])} if repeats else None
    record = memory_record({"shape": {"grid": list(names)}}, len(curves[0]), confirm=confirm)
    for name, curve in zip(names, curves, strict=True):
        add(record, {"shape": name}, *curve)
    for number, values in enumerate(repeats):
        for seed, value in enumerate(values, 1):
            add(record, {"shape": names[number]}, value, seed=seed, confirms=number)
    record.update(finished=True)
    return record


def rankings(record):
    table = ablation(record)
    found = [row[-1] for row in table.rows]
    for text in table_texts(table).values():
        assert all(ranking in text for ranking in found)
    return found


def test_one_seed_declares_no_winner():
    # Real training: `uniform`, and two repeat-factor thresholds that repeat no frame.
    uniform, no_repeats = (0.4950, 0.4869, 0.5100, 0.5790), (0.4154, 0.5397, 0.5693, 0.5206)
    record = grid([uniform, no_repeats, no_repeats, (0.1, 0.2, 0.2, 0.2)])
    assert rankings(record) == [
        "tied for best (one seed)",
        "tied for best (one seed)",
        "tied for best (one seed); identical to shape=b",
        "behind (one seed)",
    ]
    lines = verdict(record)
    assert lines[0] == "Tied for best: trials 0, 1 and 2."
    assert "The learning curves of trials 1 and 2 are identical" in lines[-1]
    assert winner(record).number == 0

    far_ahead = grid([[0.9], [0.5]])
    assert rankings(far_ahead) == ["ahead (one seed)", "behind (one seed)"]
    assert "winner" not in " ".join([*lines, *verdict(far_ahead)]).lower()


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [
        ([(0.80, 0.81, 0.82), (0.70, 0.71, 0.72)], ["winner", "behind"]),
        ([(0.80, 0.81, 0.82), (0.79, 0.81, 0.80)], ["tied for best"] * 2),
        # Seeds that change nothing do not show that a small difference is real.
        ([(0.81, 0.81, 0.81), (0.80, 0.80, 0.80)], ["tied for best"] * 2),
        ([(0.81, 0.81, 0.81), (0.60, 0.60, 0.60)], ["winner", "behind"]),
        # The second cell was not repeated, and its one run is within the noise.
        ([(0.80, 0.81, 0.82)], ["tied for best"] * 2),
    ],
)
def test_the_table_and_the_verdict_agree_on_confirmed_cells(repeats, expected):
    record = grid([[0.81], [0.80], [0.3]], repeats)
    assert rankings(record) == [*expected, "behind"]
    assert ("Winner" in " ".join(verdict(record))) == ("winner" in expected)
    assert winner(record).confirms == 0


def test_a_cell_identical_to_the_leader_is_tied_without_being_repeated():
    record = grid([[0.5], [0.5]], [(0.80, 0.81, 0.82)])
    assert rankings(record) == ["tied for best", "tied for best; identical to shape=a"]


def test_equal_cells_are_seldom_told_apart_however_many_there_are():
    rng, apart = random.Random(0), 0
    for _ in range(200):
        scores = [[rng.gauss(0.7, 0.02) for _ in range(4)] for _ in range(6)]
        record = grid([own[:1] for own in scores], [own[1:] for own in scores])
        apart += len(find_ties(record).tied) < 5
    assert apart <= 16


def test_only_losses_and_objectives_can_diverge():
    names = ["loss", "train/loss", "val_loss", "score", "val/f1/blood_loss", "val/iou/hypoglossal"]
    assert Goal({"score": "max"}).diverged(dict.fromkeys(names, math.nan)) == names[:4]
