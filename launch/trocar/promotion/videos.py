"""Recognising a video in another data set, without storing its name."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

from trocar.store.home import Home
from trocar.tracking.models.packaging import ModelFolder
from trocar_trainables import Evaluation
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Video
from trocar_trainables.support.files import write_atomically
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


def remember_training_videos(home: Home, model: ModelFolder, videos: Iterable[Video]) -> None:
    """Keep the names of a model's training videos in the home. The model itself holds none."""
    trained = set(ModelInfo.read(model.export).trained_frames)
    if names := sorted(video.name for video in videos if not trained.isdisjoint(video.frames)):
        _names_file(home, model).parent.mkdir(exist_ok=True)
        write_atomically(_names_file(home, model), json.dumps(names).encode())


def training_video_names(home: Home, model: ModelFolder) -> list[str]:
    """Empty for a model that was promoted from another home."""
    file = _names_file(home, model)
    return list(json.loads(file.read_bytes())) if file.exists() else []


def _names_file(home: Home, model: ModelFolder) -> Path:
    return home.root / "trained-videos" / f"{model.content}.json"
