import itertools
from pathlib import Path

import numpy as np
import pytest

from trocar_trainables.reports.data.dataset import Frame
from trocar_trainables.reports.data.timing import find_spans, frame_times
from trocar_trainables.reports.metrics.calibration import Calibration
from trocar_trainables.reports.neighbours import Persistence, likeliest_path


@pytest.mark.parametrize(
    ("names", "seconds"),
    [
        (["000013", "000038"], [6.5, 19]),
        (["12_100_cam1", "12_104_cam1"], [50, 52]),
        (["first", "second3"], [0, 0.5]),
        (["00m59s", "01m00s", "01m10s"], [0, 0.5, 1]),
        (["a3f-frame_8", "c1d-frame_2"], [4, 1]),
    ],
)
def test_a_frame_has_the_time_of_its_number(names, seconds):
    assert frame_times(names, fps=2) == seconds


def test_the_path_is_the_best_of_all():
    random = np.random.default_rng(0)
    for _ in range(20):
        scores = [{c: random.normal() for c in random.choice([*"abc"], 3)} for _ in range(6)]
        costs = random.exponential(size=5)

        def total(path, scores=scores, costs=costs):
            changes = np.array([a != b for a, b in itertools.pairwise(path)])
            return sum(own[c] for own, c in zip(scores, path, strict=True)) - costs @ changes

        assert tuple(likeliest_path(scores, costs)) == max(itertools.product(*scores), key=total)


def test_a_lone_dissent_is_overruled_by_near_neighbours_only():
    persistence = Persistence(seconds=20, captions=5, weight=1)
    scores = [{"a": 0, "b": -9}, {"a": -3, "b": 0}, {"a": 0, "b": -9}]
    for gap, expected in ((1, "aaa"), (200, "aba")):
        assert likeliest_path(scores, [persistence.cost_of_change(gap)] * 2) == [*expected]


def test_the_time_that_a_caption_lasts_is_recovered():
    random, frames, seconds, word = np.random.default_rng(0), [], 0, 0
    for gap in random.choice([1, 2, 25], 3000).tolist():
        seconds += gap
        word = word if random.random() < np.exp(-gap / 15) else random.integers(6)
        frames.append(Frame("source", "train", "v", Path(), f"w{word}", [], [], None, seconds))
    learnt = Persistence.learn(frames, 1)
    assert (learnt.seconds, learnt.captions) == pytest.approx((15, 6), rel=0.15)


def test_a_break_in_the_frames_ends_a_span():
    assert find_spans("aaaab", [0, 1, 2, 500, 501]) == [range(3), range(3, 4), range(4, 5)]
    assert find_spans("aaaa", [0, 750, 1500, 3000]) == [range(4)]


def test_calibration_finds_the_chance_of_being_right():
    random = np.random.default_rng(0)
    confidences = random.uniform(0.6, 0.99, 4000)
    odds = (confidences / (1 - confidences)) ** 0.8 / 4
    is_right = random.random(4000) < odds / (1 + odds)
    fitted = Calibration.fit(confidences.tolist(), is_right.tolist())
    assert fitted.chance(0.9) == pytest.approx(9**0.8 / (4 + 9**0.8), abs=0.03)
    assert Calibration.fit([0.9] * 3, [True] * 3).chance(0.9) == pytest.approx(0.8, abs=0.01)
