"""All that promotion knows of models whose exports have format 1 or 2.

A registered model is never rewritten, so what it lacks is worked out each time it is used.
"""

import logging

from trocar.promotion.scoring import Scorer, sweep_of
from trocar.storage.home import Home
from trocar.tracking.models.folder import ModelFolder
from trocar.tracking.models.videos import Seen, Use
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo

_log = logging.getLogger(__name__)

_FIRST_WITH_SIGNATURES = 3
_SPLIT_OF: dict[Use, str] = {"trained": "train", "validated": "val"}


def noted_code(model: ModelFolder) -> list[str]:
    """The folders of the user's pipeline, which a model of format 1 notes in place of a copy."""
    return list(model.metadata.get("trocar.code", ()))


def with_signatures(model: ModelFolder, home: Home, seen: dict[Use, Seen]) -> dict[Use, Seen]:
    """Add the frames' signatures to a model's exact digests, if its sweep's data is still there."""
    is_earlier = ModelInfo.read(model.export).format < _FIRST_WITH_SIGNATURES
    if not (is_earlier and (record := sweep_of(model, home))):
        return seen
    scorer = Scorer(record, home)
    try:
        videos = scorer.videos()
        # If the frames were converted in place, only the splits tell which they were.
        by_split = videos if videos and not scorer.has_same_data() else []
    except InputError:
        return seen
    except Exception as error:
        # A user's pipeline may raise anything once its data has gone, and the model must still run.
        _log.warning(f"Note: the videos of the sweep {record.space.name} cannot be listed: {error}")
        return seen
    completed = {}
    for use, known in seen.items():
        names = known.among(videos)
        found = [video for video in videos if video.name in names]
        assumed = [video for video in by_split if video.split == _SPLIT_OF[use]]
        completed[use] = known | Seen.of(found or assumed)
    return completed
