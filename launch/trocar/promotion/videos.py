"""The videos that a registered model was trained or validated on, which must not judge it."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from trocar.promotion.candidate import Candidate
from trocar.promotion.scoring import Scorer
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.tracking.models.packaging import ModelFolder
from trocar.tracking.models.videos import Seen, Use, describe, remember, remembered
from trocar_trainables import Evaluation, InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import BUILT_IN, Video

_log = logging.getLogger(__name__)


def scored_videos(evaluation: Evaluation) -> list[Video]:
    """Each with its frames' digests or, if the pipeline gives none, its name's."""
    names = {video for scores in evaluation.without_video.values() for video in scores}
    return [
        Video(name, "", sorted(evaluation.frames.get(name) or [digest(name)]))
        for name in sorted(names)
    ]


def scored_names(evaluation: Evaluation) -> set[str]:
    return {video.name for video in scored_videos(evaluation)}


def seen_by(model: ModelFolder, home: Home) -> dict[Use, Seen]:
    trained = Seen.in_training(model.export, model.content, home)
    names = remembered(home, model.content, "validated")
    validated = Seen(frozenset(model.validation_digests), names)
    if ModelInfo.read(model.export).format < 3 and model.pipeline_name in BUILT_IN:
        # It holds no signatures, which its sweep's data gives if that is still there.
        with suppress(InputError):
            record = Record.read(home.existing_sweep(model.metadata.get("trocar.sweep", "")))
            videos = (scorer := Scorer(record, home)).videos()
            # If the frames were converted in place, only the splits tell which they were.
            listed = [] if scorer.has_same_data() else videos
            train, val = ([v for v in listed if v.split == each] for each in ("train", "val"))
            trained |= Seen.of(_found(trained, videos) or train)
            validated |= Seen.of(_found(validated, videos) or val)
    return {"trained": trained, "validated": validated}


def _found(seen: Seen, videos: Sequence[Video]) -> list[Video]:
    names = seen.among(videos)
    return [video for video in videos if video.name in names]


def remember_videos(
    candidate: Candidate, model: ModelFolder, listed: Sequence[Video], validation: Evaluation
) -> None:
    """Keep the names of a model's videos in the home, with those that its parents trained on."""
    home = candidate.home
    trained = Seen.in_training(model.export, model.content, home)
    for parent in candidate.parents:
        trained |= Seen(names=remembered(home, parent, "trained"))
    remember(home, model.content, "trained", (trained | Seen.of(_found(trained, listed))).names)
    scored = scored_names(validation)
    validated = Seen.of([video for video in listed if video.name in scored])
    remember(home, model.content, "validated", validated.names)


def used_test_videos(
    role: str, model: ModelFolder, home: Home, listed: Sequence[Video], test: Evaluation
) -> set[str]:
    """The videos of `test` that a model was trained or validated on. The terminal names them."""
    videos, used, scored = [*listed, *scored_videos(test)], set[str](), scored_names(test)
    for use, seen in seen_by(model, home).items():
        if found := {n: why for n, why in seen.among(videos).items() if n in scored - used}:
            _log.info(f"The {role} was {use} on test videos: {describe(found)}.")
            used.update(found)
    return used
