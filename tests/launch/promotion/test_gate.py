import numpy as np
import pytest
from scipy import stats

from benchmarks.gate_error_rates import evaluation, rate
from trocar.promotion.gate import Gate, interval
from trocar.tracking.models.videos import Seen
from trocar_trainables import Evaluation
from trocar_trainables.pipeline import Video


def scored(values, **by_class):
    plain = evaluation(np.array(values), np.ones(len(values)))
    return Evaluation(plain.metrics, plain.without_video, by_class)


def test_for_a_mean_the_interval_is_students():
    values = [0.5, 0.7, 0.65, 0.4]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(scored(values), "score") == pytest.approx(tuple(expected))


def test_a_steady_small_gain_passes_and_a_lucky_large_one_does_not():
    champion = scored([0.3, 0.5, 0.7])
    assert Gate().judge(scored([0.31, 0.511, 0.709]), champion, "score", 1).passed
    assert not Gate().judge(scored([0.6, 0.5, 0.69]), champion, "score", 1).passed
    assert not Gate().judge(champion, champion, "score", 1).passed
    assert Gate().judge(scored([0.2, 0.41, 0.6]), champion, "score", -1).passed


def test_a_fallen_class_blocks_a_better_model():
    challenger, champion = scored([0.6] * 3, knife=0.3), scored([0.5] * 3, knife=0.4)
    verdict = Gate().judge(challenger, champion, "score", 1)
    assert not verdict.passed
    assert "knife (0.400 to 0.300)" in verdict.reason
    assert Gate(margin=0.2).judge(challenger, champion, "score", 1).passed


def test_two_videos_cannot_decide():
    verdict = Gate().judge(scored([0.9, 0.9]), scored([0.1, 0.1]), "score", 1)
    assert not verdict.passed
    assert verdict.reason.startswith("Cannot decide")


def test_each_further_challenger_needs_more_evidence():
    pair = scored([0.52, 0.53, 0.545]), scored([0.5] * 3)
    assert [Gate().judge(*pair, "score", 1, n).passed for n in (1, 2)] == [True, False]


def test_a_class_may_wobble_but_not_fall():
    def fallen(*knife):
        shown, frames = [~np.isnan(knife)], np.ones(len(knife))
        pair = (evaluation(frames, frames, [np.nan_to_num(k)], shown) for k in (knife, frames / 2))
        return Gate().fallen_classes(*pair)

    assert not fallen(0.1, 0.6, 0.5, 0.4, 0.45)
    assert fallen(0.41, 0.42, 0.4, 0.41, 0.4)
    # In one or two videos, only a collapse can be told from noise.
    assert not fallen(0.35, np.nan, np.nan, np.nan, np.nan)
    assert not fallen(0.35, 0.4, *[np.nan] * 8)
    assert fallen(0.1, np.nan, np.nan, np.nan, np.nan)


def test_a_score_that_rests_on_one_video_cannot_decide():
    frames, shown = np.ones(5), [np.arange(5) == 0]
    pair = (evaluation(frames, frames, [frames * iou], shown) for iou in (0.9, 0.1))
    assert Gate().judge(*pair, "iou/0", 1).reason.startswith("Cannot decide")


def test_a_video_is_known_by_a_frame_by_name_or_by_another_part_of_its_operation():
    videos = [
        Video("first", "val"),
        Video("second", "train", ["aa", "bb"], continues="first"),
        Video("Case 2", "test", ["cc"]),
        Video("later", "test", ["dd"], continues="absent"),
        Video("new", "test", ["ee"]),
    ]
    assert Seen(frozenset({"bb", "zz"}), frozenset({"case 2", "absent"})).among(videos) == {
        "first": "operation",
        "second": "pictures",
        "Case 2": "name",
        "later": "operation",
    }


@pytest.mark.parametrize("videos", [3, 10])
@pytest.mark.parametrize("case", ["equal", "best_of_50"])
def test_an_equal_model_is_seldom_promoted(case, videos):
    assert rate(case, videos, runs=4000) <= 0.06


@pytest.mark.parametrize("videos", [3, 10])
def test_retrying_does_not_wear_the_gate_down(videos):
    assert rate("any_of_10", videos, runs=500) <= 0.15


def test_a_better_model_is_usually_promoted():
    assert rate("better", 10, runs=2000) >= 0.8
