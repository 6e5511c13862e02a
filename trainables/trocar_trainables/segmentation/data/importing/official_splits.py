"""Taking the splits that the data or the user gives: by format, by folder, or in lists."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from trocar_trainables.common.tables import read_text
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.finding import Finder
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import folder_splits, named_splits
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.support.wording import counted, some, suggest

_REMEDY = "Give --resplit to deal whole videos anew, or list them with --train, --val and --test."


def assign_official_splits(folder: Folder, reading: Reading) -> bool:
    """Fill in the splits that are given, and drop the frames that an official list leaves out.

    Returns:
        Whether the training videos are an official set, which must not lose test videos.

    Raises:
        InputError: A video is in two splits, or the lists contradict each other.
    """
    entries, options = reading.entries, folder.options
    for entry, split in zip(entries, folder_splits([e.name for e in entries]), strict=True):
        entry.split = entry.split or split
    _separate_namesakes(folder, reading)
    if options.resplit or len({entry.split for entry in entries}) < 2:
        for entry in entries:
            entry.split = ""
    overruled = options.resplit or "train" in options.videos
    listed = not overruled and _from_files(folder, entries)
    if options.videos:
        _from_user(folder, entries)
    named = {entry.split for entry in entries}
    if "train" in named and (loose := [entry.name for entry in entries if not entry.split]):
        if "train" not in options.videos and not (listed and named & {"val", "test"}):
            raise InputError(
                f"{folder.root / loose[0]} is in no split, though other frames are. Put it into "
                f"one, or leave it out with --images GLOB. {_REMEDY}"
            )
        frames = counted(len(loose), "frame")
        folder.notes.append(f"Left out {frames} that no split lists: {some(loose, 3)}.")
        reading.entries = [entry for entry in entries if entry.split]
    _refuse_divided_videos(folder, reading.entries)
    return "train" in named and (reading.official_splits or listed or "train" in options.videos)


def _by_video(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    videos = defaultdict(list)
    for entry in entries:
        videos[folded(entry.video)].append(entry)
    return videos


def _separate_namesakes(folder: Folder, reading: Reading) -> None:
    """`test/seq_1` is not `train/seq_1` if each has its own picture under one frame's name."""
    renamed = []
    for own in _by_video(reading.entries).values():
        if len({entry.split for entry in own}) < 2:
            continue
        official = reading.splits_share_videos and not folder.options.resplit
        if (distinct := _has_two_pictures_of_one_name(folder, own)) or official:
            renamed.append((own[0].video, distinct))
            for entry in own:
                if entry.split not in ("", "train"):
                    entry.video = f"{entry.split}/{entry.video}"
    if names := [video for video, distinct in renamed if distinct]:
        folder.notes.append(
            f"The splits have different recordings under the names {some(names)}, so those "
            f"outside train are named as in test/{names[0]}."
        )
    if names := [video for video, distinct in renamed if not distinct]:
        folder.notes.append(
            f"The official test sequences continue the training recordings {some(names)}, which "
            "makes their scores higher than on new patients. --resplit keeps recordings whole."
        )


def _has_two_pictures_of_one_name(folder: Folder, entries: Sequence[Entry]) -> bool:
    first: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        # Clips of one video may each count their frames from 0, so folders below it count too.
        parts, video = entry.name.parts, folded(entry.video)
        name = parts[next((i for i, part in enumerate(parts) if video in folded(part)), -1) :]
        if (other := first.setdefault(name, entry)).split != entry.split:
            with suppress(OSError):
                if not filecmp.cmp(folder.root / other.image, folder.root / entry.image, False):
                    return True
    return False


def _from_files(folder: Folder, entries: Sequence[Entry]) -> bool:
    """Use lists of frames or of videos, such as `train.txt`. Returns whether any applied.

    A split that the frames have already, by their folders or their format, is not looked up.
    """
    given = {entry.split for entry in entries}
    files = [
        p for p in folder.files if p.suffix.lower() == ".txt" and len(named_splits(p.stem)) == 1
    ]
    # VOC also has lists for its other tasks.
    files = [path for path in files if path.parent.name == "Segmentation"] or files
    files = [path for path in files if named_splits(path.stem)[0] not in given]
    if not files:
        return False
    frames = {entry.name: entry for entry in entries}
    finder, videos = Finder(frames), _Videos(entries)
    sources: dict[Path, Path] = {}
    for file in files:
        lines = list(filter(None, map(str.strip, read_text(folder.root / file).splitlines())))
        found = [entry for line in lines for entry in videos.named(line)]
        if not found:
            # A line may go on with the mask's path.
            paths = (
                finder.find(line, file) or finder.find(re.split(r"[\s,]", line)[0], file)
                for line in lines
            )
            found = [frames[each[0]] for each in paths if len(each) == 1]
        if not found:
            found = [entry for line in lines for entry in videos.numbered(line)]
        if not found:
            folder.notes.append(f"Did not use {file}, which lists none of the frames or videos.")
        [split] = named_splits(file.stem)
        for entry in found:
            first = sources.setdefault(entry.name, file)
            if named_splits(first.stem) != [split]:
                raise InputError(
                    f"{folder.root}: both {first} and {file} list {entry.name}. {_REMEDY}"
                )
            entry.split = split
    if len({entry.split for entry in entries}) < 2:
        for entry in entries:
            entry.split = ""
        return False
    if not sources:
        return False
    folder.notes.append(f"Took the splits from {some(dict.fromkeys(sources.values()))}.")
    return True


def _from_user(folder: Folder, entries: Sequence[Entry]) -> None:
    """The user's lists replace the data's own for the splits that they give."""
    given, videos = folder.options.videos, _Videos(entries)
    has_train = "train" not in given and any(entry.split == "train" for entry in entries)
    for entry in entries:
        if entry.split in given:
            entry.split = "train" if has_train else ""
    taken: dict[str, str] = {}
    for split, names in given.items():
        for name in names:
            if not (found := videos.named(name) or videos.numbered(name)):
                known = list(dict.fromkeys(entry.video for entry in entries))
                hint = suggest(name, known) if len(known) < 100 else f"they are like {known[0]!r}."
                raise InputError(f"--{split}: there is no video {name!r}: {hint}")
            if taken.setdefault(found[0].video, split) != split:
                raise InputError(f"--{taken[found[0].video]} and --{split} both list {name}.")
            for entry in found:
                entry.split = split


def _refuse_divided_videos(folder: Folder, entries: Sequence[Entry]) -> None:
    splits = {
        video: {e.split or "train": e for e in own} for video, own in _by_video(entries).items()
    }
    if divided := [each for each in splits.values() if len(each) > 1]:
        places = " and ".join(f"{split} ({entry.name})" for split, entry in divided[0].items())
        names = [next(iter(each.values())).video for each in divided]
        raise InputError(
            f"{folder.root}: the given splits divide {counted(len(names), 'video')} "
            f"({some(names)}), which would inflate the scores. {names[0]} is in {places}. "
            f"{_REMEDY} If these are different recordings, tell them apart with --video-pattern."
        )


class _Videos:
    """Looks up a video's frames by what a list calls it."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_name = _by_video(entries)
        self._by_number: dict[float, list[list[Entry]]] = defaultdict(list)
        for name, own in self._by_name.items():
            if len(numbers := re.findall(r"\d+", name)) == 1:
                self._by_number[float(numbers[0])].append(own)

    def named(self, name: str) -> list[Entry]:
        return self._by_name.get(folded(name), [])

    def numbered(self, number: str) -> list[Entry]:
        """`7` is `video07` if no other video has that number. Endoscapes writes it as `7.0e+00`."""
        with suppress(ValueError):
            [own] = self._by_number[float(number)]
            return own
        return []
