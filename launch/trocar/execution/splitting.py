"""Choosing the videos that trials train and validate on, where the data's splits do not say."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trocar.store.header import Splitting
from trocar.store.home import Home
from trocar_spaces import Space
from trocar_trainables import Context, InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Fold, Video

_log = logging.getLogger(__name__)


def plan_splitting(space: Space, home: Home, parents: Iterable[str]) -> Splitting:
    """Deal the folds, and keep what the exports in `parents` trained on out of all validation.

    Raises `InputError` if too few videos are left for that.
    """
    context = space.recipe({}, space.search.seed, home.cache).context("cpu")
    infos = [ModelInfo.read(Path(export)) for export in parents]
    lister = space.capabilities.list_videos
    videos = lister(context.data, home.cache) if infos and lister else []
    frames = {digest for info in infos for digest in info.trained_frames}
    names = {name for info in infos for name in info.trained_videos}
    seen = [
        video.name
        for video in videos
        if video.split != "test" and (video.name in names or not frames.isdisjoint(video.frames))
    ]
    folds = _deal_folds(space, replace(context, left_out=frozenset(seen)))
    return Splitting(_search_split(videos, set(seen)), folds, seen)


def _search_split(videos: list[Video], seen: set[str]) -> Fold | None:
    train, val = ([v.name for v in videos if v.split == split] for split in ("train", "val"))
    if not (moved := [name for name in val if name in seen]):
        return None
    if moved == val:
        raise InputError(
            "the model that this sweep starts from was trained on all its validation videos "
            f"({', '.join(moved)}), so their scores would mean nothing. Give the data other ones."
        )
    _log.info(
        "These validation videos are used for training only, since the model that this sweep "
        f"starts from was trained on them: {', '.join(moved)}."
    )
    return Fold(train=[*train, *moved], val=[name for name in val if name not in seen])


def _deal_folds(space: Space, context: Context) -> list[list[str]]:
    if not (space.confirm and space.confirm.folds and space.capabilities.deal_folds):
        return []
    count = space.confirm.folds
    folds = [list(map(str, fold)) for fold in space.capabilities.deal_folds(context, count)]
    videos = [video for fold in folds for video in fold]
    if len(folds) != count or not all(folds) or len(set(videos)) < len(videos):
        raise InputError(
            f"confirm.folds: {space.pipeline}.deal_folds must give {count} lists of videos, with "
            "none empty and no video twice. Is there a video for each fold?"
        )
    return folds
