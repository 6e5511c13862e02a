"""Finding frames, their masks and their videos in a folder, from names alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from trocar_trainables import InputError
from trocar_trainables.common.images import list_images
from trocar_trainables.segmentation.data.formats.manifest import SPLIT_NAMES
from trocar_trainables.support.wording import counted

_MASK_WORDS = {
    "mask",
    "label",
    "annotation",
    "gt",
    "seg",
    "semseg",
    "segmentation",
    "groundtruth",
    "truth",
}
_FRAME_WORDS = {"image", "img", "frame", "rgb", "raw", "left", "ground"}
_NAMED_VIDEO = r"(?i)(?<![a-z])((?:video|vid|seq|sequence|case|patient|surgery)[ _-]?\d+)"


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path
    video: str
    split: str


def pair_up(
    folder: Path, video_pattern: str | None, masks_glob: str | None
) -> tuple[list[Pair], list[str]]:
    """The pairs, with paths relative to `folder`, and notes on what was left out."""
    places = _places(folder, masks_glob)
    if not any(frames and masks for frames, masks in places):
        raise InputError(
            f"{folder}: found no frame with a mask. Keep masks in a folder such as masks/ or "
            "labels/ under their frames' names, or say which files they are with --masks GLOB."
        )
    labelled = {frame.parent for frames, masks in places for frame in frames if masks}
    unlabelled = {frame.parent for frames, _ in places for frame in frames} - labelled
    places = [
        (frames, masks)
        for frames, masks in places
        if not (frames and frames[0].parent in unlabelled)
    ]
    spare = [masks[-1] for frames, masks in places if len(masks) > len(frames)]
    if len(spare) >= sum(bool(frames) for frames, _ in places):
        raise InputError(
            f"{folder}: frames have several kinds of mask, such as {spare[-1]}. Say which to use "
            "with --masks GLOB, as in --masks '*_watershed_mask.png'."
        )
    if problems := [
        f"{folder / (frames + masks)[0]}: {_mismatch(frames, masks)}"
        for frames, masks in places
        if (len(frames), len(masks)) != (1, 1)
    ]:
        raise InputError(*problems)
    images, masks = zip(*((frame, mask) for [frame], [mask] in places), strict=True)
    videos = _videos(images, video_pattern)
    pairs = list(map(Pair, images, masks, videos, _splits(images)))
    return pairs, [f"Left out {path}, whose frames have no masks." for path in sorted(unlabelled)]


def _places(folder: Path, masks_glob: str | None) -> list[tuple[list[Path], list[Path]]]:
    """Frames and masks whose paths are the same but for words such as `mask` and `images`."""
    files = [path.relative_to(folder) for path in list_images(folder, "**/*")]
    shared = _shared_depth([file.parent.parts for file in files])
    roles = _MASK_WORDS | _FRAME_WORDS | set(_words(masks_glob or ""))
    places: dict[tuple[str, ...], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for file in files:
        parts = [_words(part) for part in (*file.parent.parts[shared:], file.stem)]
        named_mask = any(word in _MASK_WORDS for part in parts for word in part)
        is_mask = file.match(masks_glob) if masks_glob else named_mask
        if is_mask or not named_mask:
            kept = (" ".join(word for word in part if word not in roles) for part in parts)
            places[tuple(filter(None, kept))][is_mask].append(file)
    return list(places.values())


def _shared_depth(paths: Sequence[Sequence[str]]) -> int:
    """How many leading folders all the paths have in common."""
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))


def _words(name: str) -> list[str]:
    words = re.findall(r"\d+|[^\W\d_]+", name.lower())
    return [
        word[:-1] if word[:-1] in _MASK_WORDS | _FRAME_WORDS and word[-1] == "s" else word
        for word in words
    ]


def _mismatch(frames: list[Path], masks: list[Path]) -> str:
    if not masks:
        return "has no mask. Add one, or move the frame out of the folder."
    if not frames:
        return "a mask without a frame. Add the frame, or move the mask out of the folder."
    others = ", ".join(map(str, (frames + masks)[1:]))
    return f"cannot tell which of these belong together: {others}. Keep one frame and one mask."


def _named_split(folder: str) -> str:
    return next((SPLIT_NAMES[word] for word in _words(folder) if word in SPLIT_NAMES), "")


def _splits(images: tuple[Path, ...]) -> list[str]:
    """The split that each frame's folders name; all empty if they name none."""
    shared = _shared_depth([image.parent.parts for image in images])
    splits = [next(filter(None, map(_named_split, i.parent.parts[shared:])), "") for i in images]
    if any(splits) and not all(splits):
        raise InputError(
            f"{images[splits.index('')]} is in no folder named train, val or test, though other "
            "frames are. Move it into one."
        )
    return splits


def _videos(images: tuple[Path, ...], pattern: str | None) -> list[str]:
    if pattern:
        videos = _by_pattern(images, pattern)
        if 1 < len(set(videos)) < len(videos):
            return videos
        raise InputError(
            f"--video-pattern {pattern} finds {counted(len(set(videos)), 'video')} in "
            f"{counted(len(videos), 'frame')}. Its group must match what the frames of one video "
            "share, and differ between videos."
        )
    named = [re.findall(_NAMED_VIDEO, image.as_posix()) for image in images]
    for videos in ([found[0].lower() if found else "" for found in named], _by_folder(images)):
        if all(videos) and 1 < len(set(videos)) < len(videos):
            return videos
    raise InputError(
        f"cannot tell which video each frame is from, such as {images[0]} and {images[-1]}. Frames "
        "of one video must stay in one split, so give --video-pattern, a regular expression whose "
        "group names the video: '([^/_]+)_[^/]*$' takes a file's name up to its first underscore."
    )


def _by_pattern(images: tuple[Path, ...], pattern: str) -> list[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--video-pattern {pattern}: {error}.") from None
    videos = []
    for image in images:
        found = compiled.search(image.name) or compiled.search(image.as_posix())
        if not (video := found and found[min(1, compiled.groups)]):
            raise InputError(f"--video-pattern {pattern} does not match {image}.")
        videos.append(video)
    return videos


def _by_folder(images: tuple[Path, ...]) -> list[str]:
    """The first folder in which paths differ, if it is numbered: `smoke/` is hardly a video."""
    folders = [
        [
            part
            for part in image.parent.parts
            if not (_named_split(part) or set(_words(part)) <= _FRAME_WORDS)
        ]
        for image in images
    ]
    shared = _shared_depth(folders)
    names = ("".join(parts[shared : shared + 1]) for parts in folders)
    return [name if re.search(r"\d", name) else "" for name in names]
