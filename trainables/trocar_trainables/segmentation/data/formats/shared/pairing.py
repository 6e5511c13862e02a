"""Telling frames from masks, and pairing them, from their names alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from trocar_trainables.common.images import is_image
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import (
    ROLE_WORDS,
    names_masks,
    shared_depth,
    words,
)

Group = tuple[list[Path], list[Path]]
"""Frames and masks that seem to belong together. A sound group has one of each."""
Key = Callable[[Path], Hashable]


def frames_and_masks(folder: Folder) -> Group:
    """Divide the images as `--images` and `--masks` say, or else by words such as `mask`."""
    shared = shared_depth({path.parts[:-1] for path in folder.images})
    in_folder = {path for path in folder.images if names_masks(path.parts[shared:-1])}
    # A random name can hold `gt` by chance, and then the frame shares it with its mask.
    stems = {path.stem for path in in_folder}
    named = in_folder | {
        path for path in folder.images if path.stem not in stems and names_masks([path.stem])
    }
    if folder.options.masks:
        masks = set(filter(is_image, folder.labels))
    elif folder.options.images:
        # A glob such as `liver` or `*` picks the frames together with their masks.
        picked = set(folder.frames)
        masks = named if picked - named else named - picked
        masks = masks or set(folder.images) - picked
    else:
        masks = named
    others = masks if folder.options.images else masks | named
    frames = [path for path in folder.frames if path not in others]
    return frames, [path for path in folder.images if path in masks]


def group_exactly(folder: Folder, frames: Sequence[Path], masks: Sequence[Path]) -> list[Group]:
    """Group paths that are the same but for words such as `mask`, and the globs' own words."""
    globs = f"{folder.options.images or ''} {folder.options.masks or ''}"
    dropped = ROLE_WORDS | {word for word in words(globs) if not word.isdecimal()}

    def key(path: Path) -> Hashable:
        parts = (*path.parts[:-1], path.stem)
        kept = (" ".join(word for word in words(part) if word not in dropped) for part in parts)
        return tuple(filter(None, kept))

    return _grouped(frames, key, masks, key)


def group_loosely(frames: Sequence[Path], masks: Sequence[Path]) -> list[Group]:
    """Group paths that differ in more, as `REAL/a_rgb8.png` and `TRUTH/a_ids.png` do.

    The folders and words that mark one side are dropped. If that pairs fewer files than their
    names do without any folders, the names decide.
    """
    attempts = (
        _grouped(frames, _key(frames, masks, folders), masks, _key(masks, frames, folders))
        for folders in (True, False)
    )
    return max(attempts, key=count_pairs)


def count_pairs(groups: Sequence[Group]) -> int:
    return sum(len(frames) == len(masks) == 1 for frames, masks in groups)


def _grouped(
    frames: Sequence[Path], of_frame: Key, masks: Sequence[Path], of_mask: Key
) -> list[Group]:
    groups: dict[Hashable, Group] = defaultdict(lambda: ([], []))
    for frame in frames:
        groups[of_frame(frame)][0].append(frame)
    for mask in masks:
        groups[of_mask(mask)][1].append(mask)
    return list(groups.values())


def _key(side: Sequence[Path], other: Sequence[Path], with_folders: bool) -> Key:
    def marks(of: Callable[[Path], Sequence[str]]) -> set[str]:
        """What nearly all paths of this side have, and few of the other."""
        here, there = (Counter(x for path in each for x in set(of(path))) for each in (side, other))
        # A number such as 0 is in many names by chance.
        few = {x: (0.9 if x.isdecimal() else 0.5) * len(other) for x in here}
        return {x for x in here if here[x] >= 0.9 * len(side) and there[x] < few[x]}

    own_folders = marks(lambda path: path.parts[:-1])
    own_words = marks(lambda path: words(path.stem))

    def key(path: Path) -> Hashable:
        name = list(words(path.stem))[::-1]
        for word in own_words.intersection(name):
            name.remove(word)  # Only the last one: a number may also be the frame's own.
        folders = [part for part in path.parts[:-1] if with_folders and part not in own_folders]
        found = [*(word for part in folders for word in words(part)), *name[::-1]]
        return tuple(re.sub(r"^0+\B", "", word) for word in found if word not in ROLE_WORDS)

    return key
