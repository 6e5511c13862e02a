"""Finding the video that each frame is from, so that no operation is divided between splits."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.importing import naming
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder
from trocar_trainables.wording import counted

_PATIENT, _OPERATION = "patient|pat|subject", "case|surgery|operation|procedure|op"
_WORDS = (_PATIENT, f"{_PATIENT}|{_OPERATION}", "video|vid|recording")
_WHOLES = [re.compile(rf"(?i)(?<![a-z])(?:{words})[ _-]?\d+") for words in _WORDS]
"""Names of what may span several sequences or clips."""
PERSON = _WHOLES[1]
NAMED = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(_WORDS)}|sequence|seq)[ _-]?\d+")
_ROBOFLOW_HASH = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.\w+$")
"""What Roboflow adds to a name. The augmented copies of a frame differ only in this."""
_ROBOFLOW_VIDEO = re.compile(r"(?i)[^/]+(?=_(?:mp4|mov|avi|mkv|webm)-(?:t-)?\d+)")
_PART = re.compile(r"(?i)[ _-]?(?<![a-z])(part|pt|clip|segment|chunk)[ _-]?\d+")
_TO_FIRST_NUMBER, _BEFORE_LAST_NUMBER = re.compile(r"\D*\d+"), re.compile(r".*\D(?=\d)")
_REMEDY = (
    "Frames of one video or patient must stay in one split, so give --video-pattern, a regular "
    "expression whose group names that: '([^/_]+)_[^/]*$' takes a file's name up to its first "
    "underscore, and '([^/]+)/' the first folder. For unrelated frames, give --stills."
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

    def usable(*groupings: Grouping, fewest: int = 2) -> Iterator[Grouping]:
        return (g for g in groupings if all(g) and fewest <= len(set(g)) < frames + (g is declared))

    stems, (folders, below) = [path.stem for path in paths], _folders(paths)
    texts = [f"{video}/{path.as_posix()}" for video, path in zip(declared, paths, strict=True)]
    people, named = _found(PERSON, texts), _found(NAMED, texts)
    in_names = [_found(NAMED, stems), _found(_ROBOFLOW_VIDEO, stems)]
    own = [e if re.search(r"\d", e) and not naming.DELIVERY.search(e) else "" for e in folders]
    sources = [declared] if any(declared) else [people, named, *in_names, own]
    if len(set(first := next(usable(*sources, fewest=1), []))) < 2:
        examples = f"{paths[0]} and {paths[-1]}"
        raise InputError(f"cannot tell the videos of frames such as {examples} apart. {_REMEDY}")
    wider = usable(*(_found(e, texts) for e in _WHOLES), [_PART.sub("", e) for e in first])
    chosen = min([first, *(g for g in wider if _nests(first, g))], key=lambda g: len(set(g)))
    # Other groupings may show the operation too. Some must not join videos, some must not cut
    # across those of one split, and some must do neither.
    videos = list(zip(chosen, naming.folder_splits(paths), strict=True))
    has_namesakes = not _nests(list(zip(videos, stems, strict=True)), folders)
    prefixes = [_without_delivery(each) for each in _found(_BEFORE_LAST_NUMBER, stems)]
    joining, crossing, dividing = [], [folders] * has_namesakes, []
    if first is own:
        joining = [_found(cut, chosen) for cut in (_TO_FIRST_NUMBER, _BEFORE_LAST_NUMBER)]
        dividing = [prefixes, below, [re.sub(r"\d+", "", each) for each in stems]]
        joining += dividing
    elif first is people:
        crossing.append(own)
    elif first is not declared:
        heads = [_without_delivery(NAMED.split(text)[0]) for text in texts]
        joining, crossing = [prefixes, heads], [*crossing, heads, *in_names]
    rivals = [g for g in usable(*joining) if _nests(chosen, g) and not _nests(g, chosen)]
    rivals += [g for g in usable(*crossing) if not (_nests(videos, g) or _nests(g, chosen))]
    if rivals := rivals + [g for g in usable(*dividing) if not _nests(chosen, g)]:
        raise InputError(
            f"the names and the folders group the frames in two ways: {paths[0]} may be from the "
            f"video {chosen[0]!r} or {rivals[0][0]!r}. {_REMEDY}"
        )
    return chosen


def _without_delivery(text: str) -> str:
    parts = filterfalse(naming.is_plain, text.split("/"))
    return "/".join(filterfalse(naming.DELIVERY.search, parts))


def _found(pattern: re.Pattern[str], texts: Sequence[str]) -> Grouping:
    """The first match in each text. `Video_01` and `video1` get the spelling that comes first."""
    spelt: dict[str, str] = {}
    found = (match[0].lower() if (match := pattern.search(text)) else "" for text in texts)
    return [spelt.setdefault(re.sub(r"(?<=[a-z])[ _-]?0*(?=\d)", "", e), e) for e in found]


def _nests(inner: Sequence[object], outer: Grouping) -> bool:
    """Whether each of the inner groups lies within one of the outer."""
    return len(set(zip(inner, outer, strict=True))) == len(set(inner))


def _folders(paths: Sequence[Path]) -> tuple[Grouping, Grouping]:
    """The first folder in which the paths differ, apart from those of splits, and those below."""
    places = {path.parent for path in paths}
    kept = {place: list(filterfalse(naming.is_plain, place.parts)) for place in places}
    shared = naming.shared_depth(kept.values())
    rests = [kept[path.parent][shared:] for path in paths]
    return ["".join(e[:1]) for e in rests], [_without_delivery("/".join(e[1:])) for e in rests]
