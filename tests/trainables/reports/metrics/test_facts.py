from pathlib import Path

import pytest

from trocar_trainables.reports.data.dataset import Dataset, Frame
from trocar_trainables.reports.data.instruments import Instruments, class_name
from trocar_trainables.reports.metrics.validation import score_facts


def dataset(*rows, listed=()):
    frames = [Frame("source", "val", "v", Path(), caption, names, []) for caption, names in rows]
    return Dataset("", frames, [], False, listed)


@pytest.mark.parametrize(
    ("caption", "named"),
    [
        ("Bipolar forceps is idle", {"bipolar_forceps"}),
        ("bipolar_forceps and forceps are idle", {"bipolar_forceps", "forceps"}),
        ("two Hooks, and bipolar-forceps.", {"hook", "bipolar_forceps"}),
        ("the hook is irrigating, or hooking", {"hook"}),
        ("unhook", set()),
        ("a scissor and the Gefäßklemme", {"scissors", "gefässklemme"}),
    ],
)
def test_instruments_are_found_as_whole_words(caption, named):
    others = map(class_name, ["scissors", "Gefäßklemme"])
    names = Instruments(["forceps", "bipolar_forceps", "hook", "irrigator", "c++", *others])
    assert names.named_in(caption) == named


def test_scores_worked_by_hand():
    data = dataset(
        ("hook is cutting liver", ["tissue", "hook"]),
        ("grasper is idle, hook is cutting fat", ["tissue", "grasper", "hook"]),
        ("grasper is holding tissue", ["tissue", "grasper"]),
        ("nothing is in view", ["tissue"]),
    )
    said = ["hook is cutting liver", "hook is cutting liver", "hook is idle", "nothing is in view"]
    assert score_facts(said, data.frames, data) == pytest.approx(
        {
            "instrument_precision": 2 / 3,
            "instrument_recall": 2 / 4,
            "instrument_f1": 4 / 7,
            "hallucination": 1 / 4,
            "triplet_f1": 2 / 7,
            "f1/grasper": 0,
            "f1/hook": 4 / 5,
        }
    )


def test_the_annotation_counts_before_the_caption_and_prose_has_no_triplets():
    data = dataset(
        ("the hook cuts", ["hook", "grasper"]), ("a grasper rests", []), listed=("hook", "grasper")
    )
    scores = score_facts(["a grasper rests"] * 2, data.frames, data)
    assert (scores["hallucination"], scores["instrument_recall"]) == (0, pytest.approx(2 / 3))
    assert "triplet_f1" not in scores


def test_listed_instruments_need_not_be_spelt_as_the_classes():
    data = dataset(
        ("scissors are cutting", ["monopolar_curved_scissors"]),
        ("the needle is idle", ["tissue", "tool_7"]),
        ("nothing happens", ["monopolar_curved_scissors"]),
        listed=("scissors", "needle"),
    )
    assert list(map(data.shown, data.frames)) == [{"scissors"}, {"needle"}, {"scissors"}]


def test_a_model_s_own_instruments_do_not_change_what_frames_show():
    data = dataset(("bipolar forceps and hook are idle", []), listed=("forceps",))
    data = data.with_absent(["bipolar_forceps", "hook", "stapler"])
    assert data.shown(data.frames[0]) == {"forceps"}
    assert score_facts(["stapler is idle"], data.frames, data)["hallucination"] == 1
