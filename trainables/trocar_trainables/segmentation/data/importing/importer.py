"""The steps of `trocar init`, in order."""

import logging
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.importing.folder import PREVIEW, Folder, Options, Reading
from trocar_trainables.segmentation.data.importing.labelling import label_frames, settle_unlabelled
from trocar_trainables.segmentation.data.importing.output import drafted
from trocar_trainables.segmentation.data.importing.readers import (
    coco,
    cvat,
    labelme,
    layouts,
    masks,
    supervisely,
    yolo,
)
from trocar_trainables.segmentation.data.importing.splits import (
    assign_given_splits,
    deal,
    name_videos,
)
from trocar_trainables.wording import counted, some, suggest

ANNOTATIONS = {"coco": coco.read, "cvat": cvat.read, "labelme": labelme.read}
ANNOTATIONS |= {"supervisely": supervisely.read, "yolo": yolo.read}
LAYOUTS = {
    "labelme-folders": layouts.read_labelme_folders,
    "voc": layouts.read_voc,
    "nnunet": layouts.read_nnunet,
    "cholecseg8k": layouts.read_cholecseg8k,
    "endovis2017": layouts.read_endovis_2017,
    "masks": masks.read,
}
"""The readers, by their names for `--format`. The layouts are tried in this order."""

_log = logging.getLogger("trocar")


def import_folder(source: Path, target: Path, options: Options, template: str) -> Path:
    """Write a manifest, a preview and a space like `template`, and return the space's path.

    Both paths are absolute. Nothing is written if this raises `InputError`.
    """
    with drafted(source, target, template) as output:
        folder = Folder(source, options)
        reading = _read(folder)
        frames = settle_unlabelled(folder, reading)
        name_videos(folder, reading.entries, frames)
        assign_given_splits(folder, reading)
        legend = label_frames(folder, reading, output)
        deal(folder, reading)
        output.finish(reading.entries, legend)
    videos = dict.fromkeys(entry.video for entry in reading.entries)
    of = "as stills" if options.stills else f"of {len(videos):,} videos ({some(videos)})"
    classes = [f"{each.id} {each.name}" for each in legend.classes]
    _log.info(f"Recognised {reading.title}.")
    _log.info(f"Found {counted(len(reading.entries), 'frame')} {of}.")
    _log.info(f"Found {counted(len(classes), 'class')}: {some(classes, 30)}.")
    for note in folder.all_notes():
        _log.info(note)
    if any(each.name == f"class {each.id}" for each in legend.classes):
        _log.info("Name the classes in classes.csv before you sweep.")
    _log.info(f"Look at {target / PREVIEW} to see that the masks were read correctly.")
    return target / "space.yaml"


def _read(folder: Folder) -> Reading:
    """By `--format`, else by the one kind of annotation file there, else by the masks' layout."""
    readers, given = ANNOTATIONS | LAYOUTS, folder.options.format
    if given and given not in readers:
        raise InputError(f"--format {given}: {suggest(given, readers)}")
    names = [given] if given else ANNOTATIONS
    found = {name: reading for name in names if (reading := readers[name](folder))}
    if len(found) > 1:
        titles = " and ".join(reading.title for reading in found.values())
        raise InputError(f"{folder.root}: found {titles}. Pick one: --format {'|'.join(found)}.")
    later = (read(folder) for read in LAYOUTS.values() if not given)
    reading = next(iter(found.values()), None) or next(filter(None, later), None)
    if not reading or not any(entry.mask for entry in reading.entries):
        cause = f"found no labelled frame{f' for --format {given}' if given else ''}."
        raise InputError(f"{folder.root}: {cause}", *folder.all_notes())
    return reading
