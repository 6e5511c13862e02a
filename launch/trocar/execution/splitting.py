"""Choosing the videos that trials train and validate on, where the data's splits do not say."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from trocar.storage.home import Home
from trocar.store.header import Splitting
from trocar.tracking.models.folder import hash_export
from trocar.tracking.models.videos import Evidence, Seen, describe
from trocar_spaces import Space
from trocar_trainables import Context, InputError
from trocar_trainables.pipeline import Fold, Video

_log = logging.getLogger(__name__)


def plan_splitting(
    space: Space, home: Home, parents: Collection[str], before: Splitting | None = None
) -> Splitting:
    """Deal the folds, and keep what the exports in `parents` trained on out of all validation.

    `before` is that of a sweep which resumes with the same parents. Its trials were validated
    without its `training_only` videos, so those stay, whatever else has since become known.

    Raises `InputError` if too few videos are left for that.
    """
    context = space.recipe({}, space.search.seed, home.cache).context("cpu")
    videos = space.capabilities.checking.videos(context) if parents else []
    known = _trained_on(videos, parents, home)
    if before:
        known = {name: known.get(name, "pictures") for name in before.training_only}
    seen = [video.name for video in videos if video.split != "test" and video.name in known]
    folds = _deal_folds(space, replace(context, left_out=frozenset(seen)))
    return Splitting(_search_split(videos, known), folds, seen)


def _trained_on(videos: list[Video], parents: Iterable[str], home: Home) -> dict[str, Evidence]:
    found: dict[str, Evidence] = {}
    for export in map(Path, parents):
        found.update(Seen.in_training(export, hash_export(export), home).among(videos))
    return found


def _search_split(videos: list[Video], seen: Mapping[str, Evidence]) -> Fold | None:
    train, val = ([v.name for v in videos if v.split == split] for split in ("train", "val"))
    if not (moved := {name: seen[name] for name in val if name in seen}):
        return None
    if list(moved) == val:
        raise InputError(
            "the model that this sweep starts from was trained on all its validation videos, so "
            f"their scores would mean nothing: {describe(moved)}. Give the data other ones."
        )
    _log.info(
        "These validation videos are used for training only, since the model that this sweep "
        f"starts from was trained on them: {describe(moved)}."
    )
    return Fold(train=[*train, *moved], val=[name for name in val if name not in seen])


def _deal_folds(space: Space, context: Context) -> list[list[str]]:
    if not (space.confirm and space.confirm.folds and (deal := space.capabilities.deal_folds)):
        return []
    count = space.confirm.folds
    folds = [list(map(str, fold)) for fold in deal(context, count)]
    videos = [video for fold in folds for video in fold]
    if len(folds) != count or not all(folds) or len(set(videos)) < len(videos):
        raise InputError(
            f"confirm.folds: {space.pipeline}.deal_folds must give {count} lists of videos, with "
            "none empty and no video twice. Is there a video for each fold?"
        )
    return folds
