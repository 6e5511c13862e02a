"""nnU-Net's folders of 2D images: `imagesTr`, `labelsTr` and `dataset.json`."""

import re
from collections import defaultdict
from pathlib import Path

from pydantic import TypeAdapter

from trocar_trainables.common.images import is_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.listed_classes import with_listed_classes
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.support.wording import some

_SPLITS = {"tr": "train", "val": "val", "ts": "test"}
_FOLDS = TypeAdapter(list[dict[str, list[str]]])


def read(folder: Folder) -> Reading | None:
    """Read the labelled frames. `imagesTs` is the test split if `labelsTs` has its masks."""
    labels = [(path, split) for path in folder.labels if (split := _split(path, "labels"))]
    if labels and not any(is_image(path) for path, _ in labels):
        raise InputError(
            f"{folder.root / labels[0][0]}: nnU-Net's volumes are not read. Save each frame and "
            "each mask as a PNG file."
        )
    if not labels:
        return None
    channels: dict[tuple[Path, str, str], list[Path]] = defaultdict(list)
    for path in folder.frames:
        if split := _split(path, "images"):
            channels[path.parent.parent, split, re.sub(r"_\d{4}$", "", path.stem)].append(path)
    _refuse_regions(folder)
    folds = _only_fold(folder)
    entries, problems = [], []
    for mask, split in (each for each in labels if is_image(each[0])):
        images = channels[mask.parent.parent, split, mask.stem]
        if len(images) == 1:
            alias = images[0].with_stem(mask.stem)
            entries.append(Entry(images[0], mask, split=folds.get(mask.stem, split), alias=alias))
        elif images:
            raise InputError(
                f"{folder.root}: {some(images)} are channels of one frame. Join them into one RGB "
                "file, or pick one channel, as in --images '*_0000.*'."
            )
        elif not folder.options.images:
            problems.append(f"{folder.root / mask}: has no frame {mask.stem}_0000. Restore it.")
    if problems:
        raise InputError(*problems)
    return with_listed_classes(folder, Reading("nnU-Net's folders", entries))


def _split(path: Path, kind: str) -> str:
    name = path.parent.name.lower()
    return _SPLITS.get(name.removeprefix(kind), "") if name.startswith(kind) else ""


def _refuse_regions(folder: Folder) -> None:
    for path in (path for path in folder.files if path.name == "dataset.json"):
        if not folder.options.classes and b'"regions_class_order"' in folder.read(path):
            raise InputError(
                f"{folder.root / path}: its labels are regions that overlap, and here a pixel has "
                "one class. Name each id of the masks with --classes FILE."
            )


def _only_fold(folder: Folder) -> dict[str, str]:
    """The split of each frame, if `splits_final.json` has one fold. Several are no split."""
    for path in (path for path in folder.files if path.name == "splits_final.json"):
        folds = folder.validated(path, folder.read_json(path), _FOLDS)
        if len(folds) == 1:
            return {name: split for split in ("train", "val") for name in folds[0].get(split, ())}
        folder.notes.append(f"Did not use {path}, which has {len(folds)} folds.")
    return {}
