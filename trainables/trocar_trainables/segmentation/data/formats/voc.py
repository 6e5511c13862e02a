"""PASCAL VOC's folders, which CVAT's "Segmentation mask" export and labelme2voc also write."""

from pathlib import Path

from trocar_trainables.common.images import is_image
from trocar_trainables.segmentation.data.formats.shared.finding import FrameFinder
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.listed_classes import with_listed_classes
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.masks import VOC_VOID

_MASK_FOLDERS = ("segmentationclass", "segmentationclasspng", "segmentationclassaug")
"""In the order of preference. `SegmentationObject` numbers things, not classes."""


def read(folder: Folder) -> Reading | None:
    """Read the class masks. Most of VOC's frames have none, and are left out."""
    found: dict[str, list[tuple[Path, int]]] = {name: [] for name in _MASK_FOLDERS}
    for path in filter(is_image, folder.labels):
        for depth, part in enumerate(path.parts[:-1]):
            found.get(part.lower(), []).append((path, depth))
    if not (masks := next(filter(None, found.values()), None)):
        return None
    not_frames = (
        path
        for path in folder.images
        if any(
            part.lower().startswith(("segmentationclass", "segmentationobject"))
            for part in path.parts
        )
    )
    finder = FrameFinder(folder, not_frames)
    entries = []
    for mask, depth in masks:
        export, inside = Path(*mask.parts[:depth]), Path(*mask.parts[depth + 1 :])
        written = f"JPEGImages/{inside.with_suffix('').as_posix()}"
        if image := finder.find(written, export / mask.parts[depth]):
            entries.append(Entry(image, mask))
    finder.refuse_missing()
    title = "VOC's folders, as in CVAT's export of masks"
    return with_listed_classes(folder, Reading(title, entries, ignore=[VOC_VOID]))
