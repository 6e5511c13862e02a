"""Matching files by their names: frames with masks, and with what annotations call them."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path, PureWindowsPath

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import IMAGE_SUFFIXES, is_image
from trocar_trainables.segmentation.data.importing import naming
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.wording import some

Group = tuple[list[Path], list[Path]]
"""Frames and masks that seem to belong together. A sound group has one of each."""
Key = Callable[[Path], Hashable]


def frames_and_masks(folder: Folder) -> Group:
    """Divide the images as `--images` and `--masks` say, or else by words such as `mask`."""
    shared = naming.shared_depth({path.parts[:-1] for path in folder.images})
    named = {path for path in folder.images if naming.names_masks(path.parts[shared:-1])}
    # A random name can hold `gt` by chance, and then the frame shares it with its mask.
    stems = {path.stem for path in named}
    named |= {
        path for path in folder.images if path.stem not in stems and naming.names_masks([path.stem])
    }
    masks, picked = named, set(folder.frames)
    if folder.options.masks:
        masks = set(filter(is_image, folder.labels))
    elif folder.options.images:
        # A glob such as `liver` or `*` picks the frames together with their masks.
        masks = (named if picked - named else named - picked) or set(folder.images) - picked
    others = masks if folder.options.images else masks | named
    frames = [path for path in folder.frames if path not in others]
    return frames, [path for path in folder.images if path in masks]


def grouped(sides: Group, of_frame: Key, of_mask: Key) -> list[Group]:
    groups: dict[Hashable, Group] = defaultdict(lambda: ([], []))
    for side, key in enumerate((of_frame, of_mask)):
        for path in sides[side]:
            groups[key(path)][side].append(path)
    return list(groups.values())


def grouped_by_name(folder: Folder, sides: Group) -> list[Group]:
    """Group paths that are the same but for words such as `mask`, and the globs' own words.

    Failing that, as for `REAL/a_rgb8.png` and `TRUTH/a_ids.png`, the folders and words that mark
    one side are dropped too, or else all folders.
    """
    globs = f"{folder.options.images or ''} {folder.options.masks or ''}"
    dropped = naming.ROLE_WORDS | {word for word in naming.words(globs) if not word.isdecimal()}

    def key(path: Path) -> Hashable:
        found = (word for part in (*path.parts[:-1], path.stem) for word in naming.words(part))
        return tuple(word for word in found if word not in dropped)

    exact = grouped(sides, key, key)
    if all(frames for frames, _ in exact):
        return exact
    keys = ((_key(*sides, deep), _key(*sides[::-1], deep)) for deep in (True, False))
    return max(exact, *(grouped(sides, *each) for each in keys), key=count_pairs)


def count_pairs(groups: Iterable[Group]) -> int:
    return sum(len(frames) == len(masks) == 1 for frames, masks in groups)


def paired(folder: Folder, groups: Sequence[Group]) -> list[Entry]:
    """An entry for each frame that has a mask. Raises `InputError` for a group that is unclear."""
    # With --images, the other masks are those of frames that it left out.
    groups = [group for group in groups if group[1] and (group[0] or not folder.options.images)]
    spare = [masks[-1] for frames, masks in groups if len(masks) > len(frames)]
    if 0 < sum(bool(frames) for frames, _ in groups) <= len(spare):
        raise InputError(
            f"{folder.root}: frames have several kinds of mask, such as {spare[-1]}. Say which to "
            "use with --masks GLOB, as in --masks '*_watershed_mask.png'."
        )
    problems = [
        f"{folder.root / masks[0]}: cannot tell which frame this mask is for: "
        f"{some(frames + masks[1:]) or 'none has its name'}. Each mask needs one frame. Add it, "
        "or pick the files to use with --images GLOB and --masks GLOB."
        for frames, masks in groups
        if not len(frames) == len(masks) == 1
    ]
    if problems:
        raise InputError(*problems)
    return [Entry(frame, mask) for [frame], [mask] in groups]


def _key(side: Sequence[Path], other: Sequence[Path], with_folders: bool) -> Key:
    def marks(of: Callable[[Path], Sequence[str]]) -> set[str]:
        """What nearly all paths of this side have, and few of the other."""
        here, there = (Counter(x for path in each for x in set(of(path))) for each in (side, other))
        # A number such as 0 is in many names by chance.
        few = {x: (0.9 if x.isdecimal() else 0.5) * len(other) for x in here}
        return {x for x in here if here[x] >= 0.9 * len(side) and there[x] < few[x]}

    own_folders = marks(lambda path: path.parts[:-1])
    own_words = marks(lambda path: naming.words(path.stem))

    def key(path: Path) -> Hashable:
        name = list(naming.words(path.stem))[::-1]
        for word in own_words.intersection(name):
            name.remove(word)  # Only the last one: a number may also be the frame's own.
        folders = [part for part in path.parts[:-1] if with_folders and part not in own_folders]
        found = [*(word for part in folders for word in naming.words(part)), *name[::-1]]
        return tuple(word.lstrip("0") for word in found if word not in naming.ROLE_WORDS)

    return key


class Finder:
    """Looks files up by the end of their path, whatever the slashes, case or extension."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_end: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            parts = ["", *_parts(path.as_posix())]
            for start in range(len(parts)):
                self._by_end["/".join(parts[start:])].append(path)

    def find(self, written: str, source: Path) -> list[Path]:
        """The files that best fit a path in the file `source`. Several, if it is ambiguous."""
        suffix = _suffix(written)
        written, near = written.replace("\\", "/"), source.parent / "images"
        for base in (source.parent, source.with_suffix(""), source.parent.parent, near):
            beside = "/".join(["", *_parts(os.path.normpath(base / written))])
            found = self._by_end.get(beside, ())
            if exact := [path for path in found if suffix in ("", path.suffix.lower())]:
                return exact
        parts = _parts(written)
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next(filter(None, map(self._by_end.get, ends)), [])
        # A missing frame must not be replaced by its mask, which differs in its extension.
        found = [
            path
            for path in found
            if suffix in ("", path.suffix.lower()) or not naming.names_masks(path.parts[-2:-1])
        ]
        if len(found) < 2:
            return found
        hints = _hints(source.with_suffix("").parts)
        ranks = {
            path: (
                path.suffix.lower() == suffix,
                naming.shared_depth([path.parts[:-1], source.parts[:-1]]),
                not naming.names_masks(path.parts[:-1]),
                len(hints & _hints(path.parts[:-1])),
            )
            for path in found
        }
        best = max(ranks.values())
        return [path for path in found if ranks[path] == best]


def _suffix(written: str) -> str:
    suffix = PureWindowsPath(written).suffix.lower()
    return suffix if suffix in IMAGE_SUFFIXES else ""


def _parts(written: str) -> list[str]:
    """A path's parts in the form in which they are compared, without an image's extension."""
    stem = folded(written).removesuffix(_suffix(written))
    return [part for part in stem.split("/") if part not in ("", ".", "..")]


def _hints(parts: Iterable[str]) -> set[str]:
    return {hint for part in parts for hint in (*naming.words(part), *naming.named_splits(part))}
