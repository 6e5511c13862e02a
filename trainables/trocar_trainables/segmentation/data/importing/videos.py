"""Finding the video that each frame is from, so that no video is divided between splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import (
    FRAME_WORDS,
    named_splits,
    shared_depth,
    video_in,
    words,
)
from trocar_trainables.segmentation.data.formats.shared.reading import Entry
from trocar_trainables.support.wording import counted

_NAMED = re.compile(r"(?i)(?<![a-z])((?:video|vid|seq|sequence|case|patient|surgery)[ _-]?\d+)")
_ROBOFLOW_HASH = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.\w+$")
"""What Roboflow adds to a name. The augmented copies of a frame differ only in this."""
_ROBOFLOW_VIDEO = re.compile(r"(?i)([^/]+)_(?:mp4|mov|avi|mkv|webm)-(?:t-)?\d+")


def name_videos(folder: Folder, entries: Sequence[Entry]) -> None:
    """Fill in each entry's video. Raises `InputError` if the names do not tell."""
    paths = [
        e.name.with_name(_ROBOFLOW_HASH.sub("", e.name.stem) + e.name.suffix)
        if ".rf." in e.name.name
        else e.name
        for e in entries
    ]
    if pattern := folder.options.video_pattern:
        videos = _by_pattern(paths, pattern)
    elif folder.options.stills:
        # Without its folder, so that Roboflow's copies of a frame stay together.
        videos = [
            path.stem if path != entry.name else path.with_suffix("").as_posix()
            for path, entry in zip(paths, entries, strict=True)
        ]
        if _are_videos(named := _by_name(paths, _NAMED)):
            folder.notes.append(
                f"The frames' names suggest videos, such as {named[0]}. If they are, --stills "
                "puts similar frames into different splits, and the scores will be too high."
            )
    else:
        videos = _guess(paths, [entry.video for entry in entries])
    for entry, video in zip(entries, videos, strict=True):
        entry.video = video


def _guess(paths: Sequence[Path], declared: list[str]) -> list[str]:
    for videos in (_by_name(paths, _NAMED), declared, _by_name(paths, _ROBOFLOW_VIDEO)):
        if _are_videos(videos):
            return videos
    if _are_videos(videos := _by_folder(paths)):
        return videos
    raise InputError(
        f"cannot tell which video each frame is from, such as {paths[0]} and {paths[-1]}. Frames "
        "of one video must stay in one split, so give --video-pattern, a regular expression whose "
        "group names the video: '([^/_]+)_[^/]*$' takes a file's name up to its first underscore. "
        "If no two frames are from one video or patient, give --stills."
    )


def _are_videos(videos: Sequence[str]) -> bool:
    """Whether these group all the frames, into more than one group and fewer than one each."""
    return all(videos) and 1 < len(set(videos)) < len(videos)


def _by_name(paths: Sequence[Path], pattern: re.Pattern[str]) -> list[str]:
    found = (pattern.search(path.as_posix()) for path in paths)
    return [each[1].lower() if each else "" for each in found]


def _by_pattern(paths: Sequence[Path], pattern: str) -> list[str]:
    videos = [video_in(path, pattern) for path in paths]
    if not all(videos):
        raise InputError(f"--video-pattern {pattern} does not match {paths[videos.index('')]}.")
    if not _are_videos(videos):
        raise InputError(
            f"--video-pattern {pattern} finds {counted(len(set(videos)), 'video')} in "
            f"{counted(len(videos), 'frame')}. Its group must match what the frames of one video "
            "share, and differ between videos. For frames from no video, give --stills instead."
        )
    return videos


def _by_folder(paths: Sequence[Path]) -> list[str]:
    """The first folder in which paths differ, if it is numbered: `smoke/` is hardly a video."""
    folders = [
        [
            part
            for part in path.parts[:-1]
            if not (named_splits(part) or FRAME_WORDS.issuperset(words(part)))
        ]
        for path in paths
    ]
    shared = shared_depth(folders)
    names = ("".join(parts[shared : shared + 1]) for parts in folders)
    return [name if re.search(r"\d", name) else "" for name in names]
