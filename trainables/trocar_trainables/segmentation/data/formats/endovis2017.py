"""EndoVis 2017's task of instrument types. EndoVis 2018 needs no reader of its own.

A training sequence has a folder of masks for each instrument, whose levels are the instrument's
parts. A test sequence has one mask for each frame, in `TypeSegmentation`, whose ids are the types.
"""

import re
from collections import defaultdict
from pathlib import Path

from trocar_trainables.common.images import is_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.class_masks import Layer, read_layers
from trocar_trainables.segmentation.data.formats.shared.class_table import Label
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import written_words
from trocar_trainables.segmentation.data.formats.shared.reading import Reading
from trocar_trainables.segmentation.data.masks import open_mask

_TYPES = (
    "Bipolar Forceps",
    "Prograsp Forceps",
    "Large Needle Driver",
    "Vessel Sealer",
    "Grasping Retractor",
    "Monopolar Curved Scissors",
    "Other",
)
"""In the order of their ids, from 1."""
_OFFICIAL = re.compile(r"instrument_dataset_\d+", re.IGNORECASE)
_TYPE_MASKS = "typesegmentation"


def read(folder: Folder) -> Reading | None:
    """Read the left frames. The left and the right instrument of one type are one class."""
    left = (path for path in folder.frames if path.parent.name == "left_frames")
    frames = {(path.parent.parent, path.stem): path for path in left}
    sequences = {sequence for sequence, _ in frames}
    masks = [path for path in folder.labels if is_image(path) and _sequence(path) in sequences]
    if not masks:
        return None
    names = {mask.parent.name: _instrument(mask.parent.name) for mask in masks}
    typed = any(name.lower() == _TYPE_MASKS for name in names)
    if typed or _TYPES[0] in names.values():  # The challenge counts both as one type.
        names = {key: name.removeprefix("Maryland ") for key, name in names.items()}
    layers: dict[Path, list[Layer]] = defaultdict(list)
    for mask in masks:
        if (frame := frames.get((_sequence(mask) or mask, mask.stem))) is None:
            if folder.options.images:
                continue
            raise InputError(f"{folder.root / mask}: left_frames lacks its frame. Restore it.")
        if mask.parent.name.lower() == _TYPE_MASKS:
            layers[frame] += _types_in(folder, mask)
        else:
            layers[frame].append(Layer(names[mask.parent.name], mask))
    labels = [Label(name, number) for number, name in enumerate(_TYPES, 1) if typed]
    reading = read_layers(folder, list(frames.values()), layers, labels)
    reading.title = "EndoVis 2017's layout, with the types of instrument as classes"
    reading.official_splits = True
    reading.splits_share_videos = all(_OFFICIAL.fullmatch(each.name) for each in sequences)
    for entry in reading.entries:
        entry.video = entry.image.parent.parent.name
    return reading


def _sequence(mask: Path) -> Path | None:
    """The sequence's folder, if the mask is one of an instrument or of the types."""
    place, name = mask.parent.parent, mask.parent.name.lower()
    if name.endswith("segmentation") and name != _TYPE_MASKS:
        return None  # The masks of the challenge's other tasks.
    if place.name == "ground_truth":
        return place.parent
    return place if name == _TYPE_MASKS else None


def _instrument(name: str) -> str:
    sides = ("left", "right", "side", "labels")
    return " ".join(word for word in written_words(name) if word.lower() not in sides)


def _types_in(folder: Folder, mask: Path) -> list[Layer]:
    ids = open_mask(folder.root / mask).values.ids
    if not ids or int(ids[-1]) > len(_TYPES):
        raise InputError(
            f"{folder.root / mask}: holds values that are not EndoVis 2017's types, 0 to "
            f"{len(_TYPES)}. Restore it, or leave these masks out with --masks '*_labels/*'."
        )
    # Id 0 is a layer too, so that a frame without instruments counts as labelled.
    return [Layer(("background", *_TYPES)[int(each)], mask, int(each)) for each in ids]
