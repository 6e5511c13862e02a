from dataclasses import replace

import numpy as np
import pytest

from tests.trainables.segmentation.scenes import NAMES, pipeline_of
from trocar_trainables.segmentation.metrics.frame_scores import (
    by_video,
    frame_metrics,
    mean_scores,
    score_frame,
)
from trocar_trainables.segmentation.pipeline import Segmentation


def mask(rows):
    return np.array([[255 if each == "." else int(each) for each in row] for row in rows], np.uint8)


def test_scores_match_monai(golden):
    found = golden("surface_metrics")
    for case in found["cases"]:
        scores = score_frame(mask(case["predicted"]), mask(case["truth"]), 3, found["tolerance"])
        assert scores == pytest.approx(
            np.array([case["dice"], case["nsd"], case["hd95"]]), abs=1e-5
        )


def test_empty_masks_empty_predictions_and_ignored_pixels():
    truth, predicted = mask(["0011", "00..", "00.."]), mask(["0022", "0011", "0000"])
    perfect, missed, unlabelled = score_frame(predicted, truth, 3, 0).T
    assert perfect.tolist() == [1, 1, 0]
    assert missed.tolist() == [0, 0, 5]
    assert np.isnan(unlabelled).all()


def test_frames_are_averaged_within_videos_first():
    frames = [np.tile(row, (3, 1)) for row in ([1, np.nan], [0.5, 0.2], [0, np.nan])]
    metrics = frame_metrics(mean_scores(by_video("aab", frames).values()), ["x", "y"], "val")
    assert (metrics["val/dice/x"], metrics["val/dice/y"]) == (0.375, 0.2)
    assert metrics["val/dice"] == pytest.approx(0.2875)


def test_a_search_computes_only_what_it_asks_for_and_an_export_repeats_it(context, tmp_path):
    assert "val/nsd" not in pipeline_of(replace(context, objectives=("val/dice",))).step()
    pipeline = pipeline_of(replace(context, objectives=(f"val/nsd/{NAMES[1]}",)))
    recorded = [pipeline.step() for _ in range(4)][-1]
    pipeline.export(tmp_path)
    evaluation = Segmentation.evaluate(tmp_path, context, "val")
    assert evaluation.metrics == pytest.approx(
        {n: recorded[n] for n in evaluation.metrics}, abs=5e-3
    )
    without_c = Segmentation.evaluate(tmp_path, replace(context, left_out={"c"}), "val").metrics
    assert {n: evaluation.without_video[n]["c"] for n in without_c} == pytest.approx(without_c)
