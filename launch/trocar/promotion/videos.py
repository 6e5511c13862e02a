"""The videos that a registered model was trained or validated on, which must not judge it."""

import logging
from collections.abc import Sequence

from trocar.promotion.candidate import Candidate
from trocar.promotion.migrations import with_signatures
from trocar.storage.home import Home
from trocar.tracking.models.folder import ModelFolder
from trocar.tracking.models.videos import Seen, Use, describe, remember, remembered
from trocar_trainables import Evaluation
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import Video

_log = logging.getLogger(__name__)


def scored_names(evaluation: Evaluation) -> set[str]:
    return {video for scores in evaluation.without_video.values() for video in scores}


def scored_videos(evaluation: Evaluation) -> list[Video]:
    """Each with its frames' digests or, if the pipeline gives none, its name's."""
    return [
        Video(name, "", sorted(evaluation.frames.get(name) or [digest(name)]))
        for name in sorted(scored_names(evaluation))
    ]


def seen_by(model: ModelFolder, home: Home) -> dict[Use, Seen]:
    trained = Seen.in_training(model.export, model.content, home)
    names = remembered(home, model.content, "validated")
    validated = Seen(frozenset(model.validation_digests), names)
    return with_signatures(model, home, {"trained": trained, "validated": validated})


def remember_videos(
    candidate: Candidate, model: ModelFolder, listed: Sequence[Video], validation: Evaluation
) -> None:
    """Keep the names of a model's videos in the home, with those that its parents trained on."""
    home = candidate.home
    trained = Seen.in_training(model.export, model.content, home)
    for parent in candidate.parents:
        trained |= Seen(names=remembered(home, parent, "trained"))
    found, scored = trained.among(listed), scored_names(validation)
    trained |= Seen.of([video for video in listed if video.name in found])
    remember(home, model.content, "trained", trained.names)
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
