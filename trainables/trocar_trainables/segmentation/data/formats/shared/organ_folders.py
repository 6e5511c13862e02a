"""Refusing data with a folder for each organ, as in the Dresden Surgical Anatomy Dataset.

Each folder has its own frames, and its masks mark only its organ. Black there means "not this
organ": as background it would mislabel the other organs, so no joined label map is right.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.black_and_white import open_restored
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import (
    ROLE_WORDS,
    named_splits,
    video_in,
    words,
)
from trocar_trainables.segmentation.data.masks import BLACK
from trocar_trainables.support.wording import some

_SOURCES = re.compile(
    r"\b(cent(er|re)|hospital|site|clinic|batch|part|set|dataset|fold|day|release|camera|right"
    r"|video|vid|seq|sequence|case|patient|surgery|task|job)\b"
)
"""Words of folders that tell where frames came from."""
_THINGS = re.compile(
    "liver|colon|stomach|spleen|pancreas|ureter|kidney|bladder|intestin|bowel|uterus"
    "|arter|vein|duct|gland|wall|fat|tumou?r|instrument|tool|grasper|hook|forceps|scissors|needle"
)
"""Parts of words that tell what masks show."""
_MASKS_TRIED = 20


def refuse_organ_folders(folder: Folder, masks: Sequence[Path]) -> None:
    """Raise `InputError` if sibling folders each mark one class, which their names may tell."""
    if folder.options.same_class:
        return
    levels: dict[int, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for mask in masks:
        for depth, part in enumerate(part for part in mask.parts[:-1] if _subject(part)):
            levels[depth][part].append(mask)
    in_names = [" ".join(filter(_THINGS.search, words(mask.stem))) for mask in masks]
    if all(in_names):  # As in `liver_01.png` and `colon_01.png`.
        for name, mask in zip(in_names, masks, strict=True):
            levels[-1][f"{name}*"].append(mask)
    for places in levels.values():
        if _may_name_classes(places, folder.options.video_pattern):
            single = [name for name, found in places.items() if _mark_one_class(folder, found)]
            if len(single) > max(1, len(places) / 2):
                raise InputError(
                    f"{folder.root}: {some(single, 20)} each have their own frames, "
                    "and masks of one class. If that is another class in each, a mask's black "
                    "hides the other classes, and they cannot be joined. Run init on one "
                    f"folder, or pick one as in --images {single[0]!r}. If all mark the same "
                    "class, give --same-class."
                )


def _subject(name: str) -> str:
    """A folder's words, without numbers, single letters, and words such as `train` and `masks`."""
    kept = (word for word in words(name) if not word.isdecimal() and len(word) > 1)
    return " ".join(word for word in kept if word not in ROLE_WORDS and not named_splits(word))


def _may_name_classes(places: Mapping[str, list[Path]], pattern: str | None) -> bool:
    subjects = {_subject(name) for name in places}
    if len(subjects) < 2:
        return len(places) > 1 and subjects <= {"class", "organ", "category", "structure"}
    if any(map(_THINGS.search, subjects)):
        return True
    if any(map(_SOURCES.search, subjects)):
        return False
    # Numbered folders are videos, and so are those that the user's pattern picks out.
    are_videos = all(
        re.search(r"\d", name) or (pattern and video_in(masks[0], pattern) == name)
        for name, masks in places.items()
    )
    return not are_videos


def _mark_one_class(folder: Folder, masks: list[Path]) -> bool:
    held: set[str] = set()
    for mask in masks[:: max(len(masks) // _MASKS_TRIED, 1)]:
        values = open_restored(folder.root / mask).values
        held |= set(values.ids or values.colors) - {"0", BLACK}
        if len(held) > 1:
            return False
    return bool(held)
