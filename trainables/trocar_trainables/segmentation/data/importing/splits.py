"""Finding each frame's video, so that no operation is divided, and then each video's split.

A split is as the user says, else as the data does, else dealt.
"""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import numpy as np

from trocar_trainables.errors import InputError
from trocar_trainables.media.dealing import deal_missing_splits, gate_notes
from trocar_trainables.media.tables import read_text
from trocar_trainables.pipeline import SPLITS
from trocar_trainables.segmentation.data.importing import naming
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.pairing import Finder
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.wording import counted, some, suggest

_ROBOFLOW_HASH = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.\w+$")
"""What Roboflow adds to a name. The augmented copies of a frame differ only in this."""
_ROBOFLOW_VIDEO = re.compile(r"(?i)[^/]+(?=_(?:mp4|mov|avi|mkv|webm)-(?:t-)?\d+)")
_PART = re.compile(r"(?i)[ _-]?(?<![a-z])(part|pt|clip|segment|chunk)[ _-]?\d+")
_TO_FIRST_NUMBER, _BEFORE_LAST_NUMBER = re.compile(r"\D*\d+"), re.compile(r".*\D(?=\d)")
_VIDEO_REMEDY = (
    "Frames of one video or patient must stay in one split, so give --video-pattern, a regular "
    "expression whose group names that: '([^/_]+)_[^/]*$' takes a file's name up to its first "
    "underscore, and '([^/]+)/' the first folder. For unrelated frames, give --stills."
)
_SPLIT_REMEDY = (
    "Give --resplit to deal whole videos anew, or list them with --train, --val and --test."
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
            raise InputError(f"--video-pattern {pattern} finds {found}. {_VIDEO_REMEDY}")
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
    people, named = _found(naming.PERSON, texts), _found(naming.NAMED, texts)
    in_names = [_found(naming.NAMED, stems), _found(_ROBOFLOW_VIDEO, stems)]
    own = [e if re.search(r"\d", e) and not naming.DELIVERY.search(e) else "" for e in folders]
    sources = [declared] if any(declared) else [people, named, *in_names, own]
    if len(set(first := next(usable(*sources, fewest=1), []))) < 2:
        examples = f"{paths[0]} and {paths[-1]}"
        raise InputError(
            f"cannot tell the videos of frames such as {examples} apart. {_VIDEO_REMEDY}"
        )
    wider = usable(*(_found(e, texts) for e in naming.WHOLES), [_PART.sub("", e) for e in first])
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
        heads = [_without_delivery(naming.NAMED.split(text)[0]) for text in texts]
        joining, crossing = [prefixes, heads], [*crossing, heads, *in_names]
    rivals = [g for g in usable(*joining) if _nests(chosen, g) and not _nests(g, chosen)]
    rivals += [g for g in usable(*crossing) if not (_nests(videos, g) or _nests(g, chosen))]
    if rivals := rivals + [g for g in usable(*dividing) if not _nests(chosen, g)]:
        raise InputError(
            f"the names and the folders group the frames in two ways: {paths[0]} may be from the "
            f"video {chosen[0]!r} or {rivals[0][0]!r}. {_VIDEO_REMEDY}"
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


def assign_given_splits(folder: Folder, reading: Reading) -> None:
    """Fill in the splits that are given, and drop the frames that an official list leaves out."""
    entries, options = reading.entries, folder.options
    for entry, split in zip(entries, naming.folder_splits([e.name for e in entries]), strict=True):
        entry.split = entry.split or split
        entry.continues = "" if options.resplit else entry.continues
    _separate_namesakes(folder, entries)
    _clear_splits(entries, options.resplit)
    listed = not (options.resplit or "train" in options.videos) and _from_files(folder, entries)
    _clear_splits(entries, False)
    _from_user(folder, entries)
    named = {entry.split for entry in entries}
    if "train" in named and (loose := [entry.name for entry in entries if not entry.split]):
        if "train" not in options.videos and not (listed and named & {"val", "test"}):
            cause = "in no split, though other frames are. Move it, or pick with --images GLOB."
            raise folder.fault(loose[0], f"{cause} {_SPLIT_REMEDY}")
        frames = counted(len(loose), "frame")
        folder.notes.append(f"Left out {frames} that no split lists: {some(loose, 3)}.")
        reading.entries = [entry for entry in entries if entry.split]
    reading.official_splits |= listed or "train" in options.videos
    reading.official_splits &= "train" in named
    splits = [{e.split or "train": e for e in own} for own in _by_video(reading.entries).values()]
    if divided := [each for each in splits if len(each) > 1]:
        places = " and ".join(f"{split} ({entry.name})" for split, entry in divided[0].items())
        names = [next(iter(each.values())).video for each in divided]
        raise InputError(
            f"{folder.root}: the given splits divide {counted(len(names), 'video')} "
            f"({some(names)}), which would inflate the scores. {names[0]} is in {places}. "
            f"{_SPLIT_REMEDY} If these are different recordings, tell them apart with "
            "--video-pattern."
        )


def deal(folder: Folder, reading: Reading) -> None:
    """Fill in the splits that are not given."""
    videos = _by_video(reading.entries)
    known = sorted(frozenset[int]().union(*{entry.shows for entry in reading.entries}))
    shows = {v: np.isin(known, [n for e in own for n in e.shows]) for v, own in videos.items()}
    given = {video: own[0].split for video, own in videos.items() if own[0].split}
    dealt = deal_missing_splits(shows, given, keep_train=reading.official_splits)
    for entry in reading.entries:
        entry.split = dealt[folded(entry.video)]
    counts = Counter(dealt.values())
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    how = f"keeping the given {some(sorted(set(given.values())))}" if given else "dealt out"
    folder.notes += [f"The videos, {how}: {sizes}.", *gate_notes(counts["test"])]


def _by_video(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    videos = defaultdict(list)
    for entry in entries:
        videos[folded(entry.video)].append(entry)
    return videos


def _clear_splits(entries: Sequence[Entry], always: bool) -> None:
    """One split for all frames is only a name."""
    if always or len({entry.split for entry in entries}) < 2:
        for entry in entries:
            entry.split = ""


def _separate_namesakes(folder: Folder, entries: Sequence[Entry]) -> None:
    """`test/seq_1` is not `train/seq_1` if each has its own picture under one frame's name."""
    for video, own in _by_video(entries).items():
        first: dict[tuple[str, ...], Entry] = {}
        distinct = False
        # Splits may each number their videos anew, but a patient keeps the number.
        path = folded(str(own[0].name))
        is_count = re.fullmatch(r"((seq|vid|rec)\D*)?\d+", video) and not naming.PERSON.search(path)
        for entry in own if is_count and video in path else ():
            # Clips of one video may each count their frames from 0, so folders below it count too.
            parts = entry.name.parts
            name = parts[next((i for i, part in enumerate(parts) if video in folded(part)), -1) :]
            if (other := first.setdefault(name, entry)).split != entry.split and not distinct:
                with suppress(OSError):
                    files = folder.root / other.image, folder.root / entry.image
                    distinct = not filecmp.cmp(*files, shallow=False)
        for entry in own:
            if entry.continues or (distinct and entry.split not in ("", "train")):
                entry.video = f"{entry.split}/{entry.video}"
                how = "continue a training video" if entry.continues else "only share a name"
                folder.remarks[f"Told apart the videos that {how}"].append(entry.video)


def _from_files(folder: Folder, entries: Sequence[Entry]) -> bool:
    """Use lists of frames or videos, such as `train.txt`, for splits that the frames lack."""
    given = {entry.split for entry in entries}
    texts = (path for path in folder.files if path.suffix.lower() == ".txt")
    files = {path: own[0] for path in texts if len(own := naming.named_splits(path.stem)) == 1}
    # VOC also has lists for its other tasks.
    files = {p: split for p, split in files.items() if p.parent.name == "Segmentation"} or files
    if not (files := {path: split for path, split in files.items() if split not in given}):
        return False
    frames = {entry.name: entry for entry in entries}
    finder, videos, sources = Finder(frames), _with_numbers(entries), dict[Path, Path]()
    for file, split in files.items():
        lines = list(filter(None, map(str.strip, read_text(folder.root / file).splitlines())))
        # A line may go on with the mask's path.
        paths = (finder.find(e, file) or finder.find(re.split(r"[\s,]", e)[0], file) for e in lines)
        found = (
            [entry for line in lines for entry in videos.get(folded(line), ())]
            or [frames[each[0]] for each in paths if len(each) == 1]
            or [entry for line in lines for entry in videos.get(_number(line), ())]
        )
        folder.remarks["Took splits from" if found else "Found no frame or video in"].append(file)
        for entry in found:
            if files[first := sources.setdefault(entry.name, file)] != split:
                raise folder.fault(file, f"{first} lists {entry.name} too. {_SPLIT_REMEDY}")
            entry.split = split
    return bool(sources)


def _from_user(folder: Folder, entries: Sequence[Entry]) -> None:
    """The user's lists replace the data's own for the splits that they give."""
    given, videos = folder.options.videos, _with_numbers(entries)
    has_train = "train" not in given and any(entry.split == "train" for entry in entries)
    for entry in entries:
        if entry.split in given:
            entry.split = "train" if has_train else ""
    taken: dict[str, str] = {}
    for split, name in ((split, name) for split, names in given.items() for name in names):
        if not (found := videos.get(folded(name)) or videos.get(_number(name))):
            known = list(dict.fromkeys(entry.video for entry in entries))
            hint = suggest(name, known) if len(known) < 100 else f"they are like {known[0]!r}."
            raise InputError(f"--{split}: there is no video {name!r}: {hint}")
        if taken.setdefault(found[0].video, split) != split:
            raise InputError(f"--{taken[found[0].video]} and --{split} both list {name}.")
        for entry in found:
            entry.split = split


def _with_numbers(entries: Iterable[Entry]) -> dict[str | float, list[Entry]]:
    """Each video's frames by its folded name, and by its number if no other video has that."""
    videos, numbered = _by_video(entries), defaultdict(list)
    for name, own in videos.items():
        if len(numbers := re.findall(r"\d+", name)) == 1:
            numbered[float(numbers[0])].append(own)
    return dict([*videos.items(), *((n, own[0]) for n, own in numbered.items() if len(own) == 1)])


def _number(text: str) -> float | str:
    """Endoscapes lists video 7 as `7.0e+00`."""
    return float(text) if re.fullmatch(r"\d+(\.\d*)?(e\+\d+)?", text) else ""
