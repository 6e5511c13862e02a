"""Recognising a video in another data set, without storing its name."""

from collections.abc import Collection

from trocar_trainables import Evaluation
from trocar_trainables.exports import ModelInfo
from trocar_trainables.support.hashing import digest


def video_digests(evaluation: Evaluation) -> dict[str, list[str]]:
    """For each video scored, its frames' digests or, if the pipeline gives none, its name's."""
    videos = {video for scores in evaluation.without_video.values() for video in scores}
    return {
        video: sorted(evaluation.frames.get(video) or [digest(video)]) for video in sorted(videos)
    }


def videos_among(evaluation: Evaluation, digests: Collection[str]) -> set[str]:
    """The videos scored that have any of these digests."""
    known = set(digests)
    return {video for video, own in video_digests(evaluation).items() if not known.isdisjoint(own)}


def seen_in_training(model: ModelInfo, evaluation: Evaluation) -> set[str]:
    """The videos scored that the model trained on, by its frames' digests or by its names."""
    by_name = video_digests(evaluation).keys() & set(model.trained_videos)
    return by_name | videos_among(evaluation, model.trained_frames)
