"""Finding the video that each frame is from, so that no operation is divided between splits."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.importing import naming
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder
from trocar_trainables.support.wording import counted

_PERSON = "patient|pat|pt|subject|case|surgery|operation|procedure|op"
_RECORDING = "video|vid|sequence|seq|recording"
NAMED = re.compile(rf"(?i)(?<![a-z])(?:{_PERSON}|{_RECORDING})[ _-]?\d+")
PERSON = re.compile(rf"(?i)(?<![a-z])(?:{_PERSON})[ _-]?\d+")
_ROBOFLOW_HASH = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.\w+$")
"""What Roboflow adds to a name. The augmented copies of a frame differ only in this."""
_ROBOFLOW_VIDEO = re.compile(r"(?i)[^/]+(?=_(?:mp4|mov|avi|mkv|webm)-(?:t-)?\d+)")
_PART = re.compile(r"(?i)[ _-]+(part|clip|segment|chunk)[ _-]?\d+$")
_TO_FIRST_NUMBER, _BEFORE_LAST_NUMBER = re.compile(r"\D*\d+"), re.compile(r".*\D(?=\d)")
_REMEDY = (
    "Frames of one video or patient must stay in one split, so give --video-pattern, a regular "
    "expression whose group names that: '([^/_]+)_[^/]*$' takes a file's name up to its first "
    "underscore. If no two frames are from one video or patient, give --stills."
)

Grouping = list[str]
"""A name for each frame."""


def name_videos(folder: Folder, entries: Sequence[Entry], frames: int) -> None:
    """Fill in each entry's video. `frames` counts those without labels too."""
    paths = [e.name.with_stem(_ROBOFLOW_HASH.sub("", e.name.stem)) for e in entries]
    if pattern := folder.options.video_pattern:
        videos = [naming.video_in(path, pattern) for path in paths]
        if not all(videos):
            raise InputError(f"--video-pattern {pattern} does not match {paths[videos.index('')]}.")
        if not 1 < len(set(videos)) < frames:
            found = f"{counted(len(set(videos)), 'video')} in {counted(frames, 'frame')}"
            raise InputError(f"--video-pattern {pattern} finds {found}. {_REMEDY}")
    elif folder.options.stills:
        # Without its folder, so that Roboflow's copies of a frame stay together.
        pairs = zip(paths, entries, strict=True)
        videos = [p.stem if p != e.name else p.with_suffix("").as_posix() for p, e in pairs]
    else:
        videos = _settled(paths, [entry.video for entry in entries], frames)
    for entry, video in zip(entries, videos, strict=True):
        entry.video = video


def _settled(paths: Sequence[Path], declared: Grouping, frames: int) -> Grouping:
    """What the files declare, else a name such as `video01`, else a numbered folder."""

    def usable(*groupings: Grouping) -> Iterator[Grouping]:
        return (g for g in groupings if all(g) and 1 < len(set(g)) < frames + (g is declared))

    stems, folders = [path.stem for path in paths], _first_folders(paths)
    texts = [f"{video}/{path.as_posix()}" for video, path in zip(declared, paths, strict=True)]
    people, named = _found(PERSON, texts), _found(NAMED, texts)
    in_names = [_found(NAMED, stems), _found(_ROBOFLOW_VIDEO, stems)]
    numbered = [name if re.search(r"\d", name) else "" for name in folders]
    own = ["" if naming.DELIVERY.search(name) else name for name in numbered]
    sources = [declared] if all(declared) else [people, named, *in_names, own]
    if not (first := next(usable(*sources), None)):
        examples = f"{paths[0]} and {paths[-1]}"
        raise InputError(f"cannot tell the video of frames such as {examples}. {_REMEDY}")
    wider = usable(people, named, [_PART.sub("", video) for video in first])
    chosen = min([first, *(g for g in wider if _nests(first, g))], key=lambda g: len(set(g)))
    if first is declared:
        return chosen
    # Another grouping is a rival if it joins videos, or if it cuts across those of one split.
    prefixes = _found(_BEFORE_LAST_NUMBER, stems)
    cut = [_found(cut, chosen) for cut in (_TO_FIRST_NUMBER, _BEFORE_LAST_NUMBER) if first is own]
    rivals = [g for g in usable(own, prefixes, *cut) if _nests(chosen, g) and not _nests(g, chosen)]
    videos = list(zip(chosen, naming.folder_splits(paths), strict=True))
    # Folders without numbers count if they hold different frames under one name.
    places = folders if not _nests(list(zip(videos, stems, strict=True)), folders) else numbered
    across = usable(places, *([] if first is people else in_names))
    rivals += [g for g in across if not (_nests(videos, g) or _nests(g, chosen))]
    rivals += [g for g in usable(prefixes) if first is own and not _nests(chosen, g)]
    if rivals:
        raise InputError(
            f"the names and the folders group the frames in two ways: {paths[0]} may be from the "
            f"video {chosen[0]!r} or {rivals[0][0]!r}. {_REMEDY}"
        )
    return chosen


def _found(pattern: re.Pattern[str], texts: Sequence[str]) -> Grouping:
    """The first match in each text. `Video_01` and `video1` get the spelling that comes first."""
    spelt: dict[str, str] = {}
    found = (match[0].lower() if (match := pattern.search(text)) else "" for text in texts)
    return [spelt.setdefault(re.sub(r"(?<=[a-z])[ _-]?0*(?=\d)", "", e), e) for e in found]


def _nests(inner: Sequence[object], outer: Grouping) -> bool:
    """Whether each of the inner groups lies within one of the outer."""
    return len(set(zip(inner, outer, strict=True))) == len(set(inner))


def _first_folders(paths: Sequence[Path]) -> Grouping:
    """The first folder in which the paths differ, apart from those of splits."""
    places = {path.parent for path in paths}
    kept = {place: list(filterfalse(naming.is_plain, place.parts)) for place in places}
    shared = naming.shared_depth(kept.values())
    return ["".join(kept[path.parent][shared : shared + 1]) for path in paths]
