import numpy as np
import pytest
from scipy import stats

from benchmarks.gate_error_rates import evaluation, promotion_rate
from trocar.promotion.gate import Gate, interval, obstacle
from trocar_trainables import Evaluation
from trocar_trainables.exports import ModelInfo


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


def test_models_that_cannot_be_compared():
    def model(classes, videos):
        return ModelInfo(
            classes=classes, trained_videos=videos, requirements=[], example=[], probe=[]
        )

    ours, validation = model(["a", "b"], ["9"]), scored([0.1, 0.2, 0.3])
    assert obstacle(ours, ours, validation) is None
    assert "classes differ (b, c)" in obstacle(ours, model(["a", "c"], []), validation).reason
    leaked = model(["a", "b"], ["1"])
    assert (
        "champion was trained on validation videos (1)" in obstacle(ours, leaked, validation).reason
    )
    assert "challenger was trained" in obstacle(leaked, ours, validation).reason


@pytest.mark.parametrize("videos", [3, 10])
def test_an_equal_model_is_seldom_promoted(videos):
    assert promotion_rate("equal", videos) <= 0.07


def test_a_better_model_is_usually_promoted():
    assert promotion_rate("better", 10) >= 0.8
