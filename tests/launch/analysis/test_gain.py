import pytest

from tests.launch.records import add, memory_record
from trocar.analysis.gain import gain
from trocar.analysis.verdict import verdict

PARAMS = {"x": {"uniform": [0, 1]}}


def swept(baseline, best, seeds=((), ()), **keys):
    """`seeds` are the scores of the two trials' repeats."""
    confirm = {"confirm": {"finalists": 1, "seeds": 3}} if seeds[0] else {}
    record = memory_record(PARAMS, **confirm | keys)
    for x, score in ((0.5, baseline), (0.7, best)):
        add(record, {"x": x}, score)
    for number, scores in enumerate(seeds):
        for seed, score in enumerate(scores, 1):
            add(record, record.trials[number].choices, score, seed=seed, confirms=number)
    record.update(baseline=0, finished=True)
    return record


def test_the_verdict_leads_with_the_winner_the_gain_and_the_cost():
    assert verdict(swept(0.5, 0.8)) == [
        "Best: trial 1, val/score 0.8000 at epoch 1 (one seed).",
        "Baseline: trial 0, with 0.5000. The gain is 0.3000, which exceeds the noise of one seed.",
        "The sweep has spent 20 s of training, 2.0 times the baseline's.",
    ]


def test_a_gain_within_the_noise_says_what_to_try():
    lines = verdict(swept(0.532, 0.536))
    assert "The gain is 0.0040, which is within the noise of one seed." in lines[1]
    assert lines[-1].endswith("raise the budget, or set confirm to resolve a small gain.")


@pytest.mark.parametrize(
    ("seeds", "expected", "exceeds"),
    [
        (((0.50, 0.51, 0.52), (0.60, 0.61, 0.62)), 0.1, True),
        (((0.40, 0.51, 0.62), (0.43, 0.53, 0.63)), 0.02, False),
    ],
)
def test_fresh_seeds_decide_and_not_the_lucky_scores_of_the_search(seeds, expected, exceeds):
    found = gain(swept(0.3, 0.9, seeds))
    assert (found.value, found.gain) == pytest.approx((0.51, expected))
    assert (found.confirmed, found.exceeds_noise) == (True, exceeds)


def test_the_baseline_can_win_on_fresh_seeds():
    record = swept(0.3, 0.9, ((0.60, 0.61, 0.62), (0.50, 0.51, 0.52)))
    assert (gain(record).gain, gain(record).exceeds_noise) == (0, False)
    assert "Baseline: trial 0, which nothing has beaten. The gain is 0." in verdict(record)


def test_a_lower_cost_is_a_positive_gain():
    record = memory_record(PARAMS, objective="val/cost")
    for x in (0.5, 0.2):
        add(record, {"x": x}, 0)
    record.update(baseline=0)
    assert gain(record).gain == pytest.approx(0.3)


def test_a_baseline_that_is_cut_short_shows_no_gain():
    record = memory_record(PARAMS, epochs=2)
    record.pin(add(record, {"x": 0.5}, 0.1))
    add(record, {"x": 0.7}, 0.5, 0.9)
    record.update(baseline=0)
    assert gain(record) is None
    assert "Baseline: trial 0 has yet to finish, so the gain is not known." in verdict(record)
