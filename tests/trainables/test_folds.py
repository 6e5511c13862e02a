"""Both built-in pipelines train and validate on a fold's videos, and on no others."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.trainables.reports import tiny
from tests.trainables.segmentation.scenes import FROZEN, context_of, pipeline_of, write_scenes
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.media.dealing import deal_folds
from trocar_trainables.reports.pipeline import Reports
from trocar_trainables.segmentation.pipeline import Segmentation


def test_a_rare_class_is_spread_over_the_folds():
    shows = {f"v{number}": np.array([True, number < 5]) for number in range(23)}
    folds = deal_folds(shows, 5, seed=0)
    assert sorted(video for fold in folds for video in fold) == sorted(shows)
    assert [len(fold) for fold in folds] == [5, 5, 5, 4, 4]
    assert [sum(shows[video][1] for video in fold) for fold in folds] == [1] * 5
    with pytest.raises(InputError, match="24 folds need as many videos, and the data has 23"):
        deal_folds(shows, 24, seed=0)


def check_fold(pipeline_class, build, context, videos, folder, metric):
    others = [video for fold in pipeline_class.deal_folds(context, 2) for video in fold]
    context = replace(
        context, fold={"train": [v for v in others if v not in videos], "val": videos}
    )
    pipeline = build(context)
    recorded = pipeline.step()
    pipeline.export(folder)
    trained = set(ModelInfo.read(folder).trained_frames)
    scored, test = (pipeline_class.evaluate(folder, context, split) for split in ("val", "test"))
    assert sorted(scored.frames) == sorted(videos)
    assert scored.metrics[metric] == pytest.approx(recorded[metric], abs=1e-3)
    assert trained
    assert all(trained.isdisjoint(own) for own in (scored.frames | test.frames).values())
    assert not test.frames.keys() & set(others)
    return pipeline


@pytest.mark.parametrize("params", [{}, FROZEN], ids=["fine-tuned", "frozen"])
def test_segmentation(tmp_path, params):
    context = context_of(write_scenes(tmp_path / "data"))
    for number, videos in enumerate(Segmentation.deal_folds(context, 2)):
        pipeline = check_fold(
            Segmentation,
            lambda context: pipeline_of(context, **params),
            context,
            videos,
            tmp_path / str(number),
            "val/miou",
        )
        # The shared store holds every video, so check which frames training really reads.
        frames = pipeline._dataset.frames("train")
        (batch,) = pipeline._batches._store("train").batches([range(len(frames))])
        assert np.array_equal(batch.frames, [pipeline._dataset.read_frame(each) for each in frames])
        assert not {frame.video for frame in frames} & {*videos, "f"}
    # Both splits plain and flipped, for all folds, and each fold's own validation frames.
    assert len(list(context.cache.glob("features/*/features.fp16"))) == (6 if params else 0)


def test_folds_that_cannot_be_scored_or_that_leak_are_refused(tmp_path):
    root = write_scenes(tmp_path / "data")
    for path in root.glob("masks/[abde]*"):
        Image.open(path).point(lambda value: 0 if value == 9 else value).save(path)
    with pytest.raises(InputError, match="too few videos show the classes of val/miou/instruments"):
        Segmentation.deal_folds(context_of(root, objectives=("val/miou/instruments",)), 2)
    shutil.copy(root / "images/a0.png", root / "images/b0.png")
    with pytest.raises(InputError, match="is the same picture as"):
        Segmentation.deal_folds(context_of(root), 5)


def test_reports(tmp_path):
    params, context = tiny.arguments(tmp_path / "cache")
    videos = Reports.deal_folds(context, 2)[0]
    assert {video.split("/")[0] for video in videos} == {"source", "target"}
    check_fold(
        Reports, lambda c: Reports(params, c), context, videos, tmp_path / "m", "val/target/cider"
    )
