"""Ranking finalists on folds, and their ablation table."""

import re

import pytest
from scipy import stats

from tests.launch.records import add, memory_record
from trocar.analysis.ranking import finalists, winner
from trocar.analysis.ties import find_ties
from trocar.analysis.verdict import verdict
from trocar.reporting.ablation import AblationOptions, ablation
from trocar.reporting.page import render
from trocar.search.planner import next_repeat
from trocar.storage.home import Home
from trocar.store.header import Splitting
from trocar_trainables import InputError
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure

FOLDS = [["a", "b"], ["c"], ["d"]]
SCORES = {0.1: [0.20, 0.50, 0.80], 0.2: [0.31, 0.60, 0.89], 0.3: [0.30, 0.61, 0.88]}


def confirm(record, scores):
    while trial := next_repeat(record, (), finishing=0):
        fold = record.header.folds.index(trial.fold["val"])
        if (score := scores[trial.choices["x"]][fold]) is None:
            record.set_failure(trial, Failure("error", "no good"))
        else:
            record.add_epoch(trial, 1, Epoch({"val/score": score, "x/cost": fold}, 1, 0), 0)


@pytest.fixture
def record():
    made = memory_record({"x": {"grid": list(SCORES)}}, confirm={"finalists": 1, "folds": 3})
    made.update(splitting=Splitting(folds=FOLDS))
    for x in SCORES:
        add(made, {"x": x}, 1 - x)
    return made


def test_every_cell_is_cross_validated_and_compared_fold_by_fold(record):
    confirm(record, SCORES)
    assert len(record.repeats) == 9
    assert record.repeats[3].fold == {"train": ["a", "b", "d"], "val": ["c"]}
    assert (winner(record).number, [t.number for t in find_ties(record).tied]) == (1, [2])
    assert "0.6000 ± 0.2900 over 3 folds" in verdict(record)[1]

    table = ablation(record, AblationOptions(metrics=["x/cost"]))
    assert table.rows[1][:3] == ["0.2", "0.6000 ± 0.2900", "1.0000 ± 1.0000"]
    margin = stats.t.ppf(0.975, 2) * 0.01 * (1 / 3 + 1 / 2) ** 0.5
    assert table.rows[1][3] == f"+0.1000 ({0.1 - margin:+.4f} to {0.1 + margin:+.4f})"
    assert ablation(record, AblationOptions(reference=1)).rows[0][2].startswith("-0.1000")
    with pytest.raises(InputError, match="did you mean 'x/cost'"):
        ablation(record, AblationOptions(metrics=["x/cots"]))


def test_failing_on_the_hard_fold_does_not_win(record, tmp_path):
    confirm(record, SCORES | {0.1: [None, 0.9, 0.9]})
    assert [(each.trial.number, each.lost) for each in finalists(record)] == [
        (1, 0),
        (2, 0),
        (0, 1),
    ]
    assert ablation(record).rows[0][1] == ""
    finalists_table = render([record], Home.at(tmp_path)).split("<table>")[1].split("</table>")[0]
    assert re.findall(r'"number">([\d.]*)</td>', finalists_table)[-4:] == ["0", "", "", "0.9000"]


def test_other_folds_are_not_mixed_in(record):
    confirm(record, SCORES)
    record.update(splitting=Splitting(folds=[["d"], ["a"], ["b", "c"]]))
    assert not finalists(record)
    confirm(record, SCORES)
    assert [len(each.repeats) for each in finalists(record)] == [3, 3, 3]


def test_folds_are_paired_by_their_videos_whichever_was_trained_first(record):
    # Under the earlier folds, only one finalist got as far as the fold that both have.
    record.update(splitting=Splitting(folds=[["d"], ["a"], ["b", "c"]]))
    record.add_epoch(next_repeat(record, (), 0), 1, Epoch({"val/score": 0.8}, 1, 0), 0)
    record.update(splitting=Splitting(folds=FOLDS))
    confirm(record, SCORES)
    for finalist in finalists(record):
        assert [run.fold["val"] for run in finalist.in_order] == FOLDS
    assert [trial.number for trial in find_ties(record).tied] == [2]
