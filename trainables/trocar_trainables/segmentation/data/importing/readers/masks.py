"""Frames and masks that are paired by their names, in any arrangement of folders.

This covers CamVid, EndoVis 2018, Kvasir-SEG and Roboflow's masks, among many others.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.importing import naming, pairing
from trocar_trainables.segmentation.data.importing.folder import Folder, Reading
from trocar_trainables.segmentation.data.importing.readers import class_masks
from trocar_trainables.segmentation.data.importing.scanning import open_restored
from trocar_trainables.segmentation.data.importing.videos import NAMED
from trocar_trainables.wording import some

_THINGS = re.compile(
    "liver|colon|stomach|spleen|pancreas|ureter|kidney|bladder|intestin|bowel|uterus"
    "|arter|vein|duct|gland|wall|fat|tumou?r|instrument|tool|grasper|hook|forceps|scissors|needle"
)
"""Parts of a file's name that may tell what its mask shows."""
_MASKS_TRIED = 20


def read(folder: Folder) -> Reading:
    """This is the last reader, so it refuses what it cannot read."""
    sides = frames, masks = pairing.frames_and_masks(folder)
    groups = pairing.grouped_by_name(folder, sides)
    if (pairs := pairing.count_pairs(groups)) < len(masks):
        layers = class_masks.find_layers(folder, frames, masks)
        joined = sum(map(len, layers.values()))
        if pairs < joined and (folder.options.images or joined == len(masks)):
            return class_masks.read_layers(folder, layers)
    if not any(map(all, groups)):
        counts = Counter(path.parent for path in folder.images).most_common()
        held = some([f"{Path(place, '*')} ({count:,})" for place, count in counts], 4)
        raise InputError(
            *folder.all_notes(),
            f"{folder.root}: found no frame with a mask. Its images are {held or 'missing'}. A "
            "mask must have its frame's name. Say which files are which with --images GLOB and "
            "--masks GLOB, as in --images 'photos/*' --masks 'drawn/*'.",
        )
    entries = pairing.paired(folder, groups)
    if not folder.options.same_class:
        _refuse_organ_folders(folder, [found[0] for owners, found in groups if owners and found])
    from_roboflow = any(".rf." in entry.image.name for entry in entries)
    title = "Roboflow's export of masks" if from_roboflow else "frames and masks, paired by name"
    return Reading(title, entries, unlisted="", official_splits=from_roboflow)


def _refuse_organ_folders(folder: Folder, masks: Sequence[Path]) -> None:
    """Where each folder marks only its own organ, black is "not this organ", not background."""
    pattern = folder.options.video_pattern
    places: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for mask in masks:
        video = naming.video_in(mask, pattern) if pattern else ""
        things = (f"{word}*" for word in naming.words(mask.stem) if _THINGS.search(word))
        folders = (part for part in mask.parts[:-1] if part != video and _may_name_class(part))
        places[*folders, *things].append(mask)
    subjects = {re.sub(r"(?i)(?<!class|organ)\d+", "", "/".join(place)) for place in places}
    if len(subjects) > 1 and all(_mark_one_class(folder, each) for each in places.values()):
        names = ["/".join(place) for place in places if place]
        raise InputError(
            f"{folder.root}: {some(names, 20)} each have their own frames, and masks of one class. "
            "If that is another class in each, a mask's black hides the other classes, and they "
            f"cannot be joined. Run init on one folder, or pick one as in --images {names[0]!r}. "
            "If all mark the same class, give --same-class. If they are videos, give "
            "--video-pattern."
        )


def _may_name_class(name: str) -> bool:
    is_plain = all(naming.is_plain(w) for w in naming.words(name) if w.isalpha() and len(w) > 1)
    return not (is_plain or naming.DELIVERY.search(name) or NAMED.search(name))


def _mark_one_class(folder: Folder, masks: list[Path]) -> bool:
    tried = masks[:: max(len(masks) // _MASKS_TRIED, 1)]
    values = (open_restored(folder.root / mask).values for mask in tried)
    return len({value for each in values for value in each.ids or each.colors}) <= 2
