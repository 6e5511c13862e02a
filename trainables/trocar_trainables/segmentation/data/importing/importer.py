"""The steps of `trocar init`, in order."""

import functools
import logging
from collections import Counter
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats import (
    cholecseg8k,
    coco,
    cvat,
    endovis2017,
    folders,
    labelme,
    nnunet,
    voc,
    yolo,
)
from trocar_trainables.segmentation.data.formats.shared.folder import PREVIEW, Folder, Options
from trocar_trainables.segmentation.data.formats.shared.names import named_splits
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reader, Reading
from trocar_trainables.segmentation.data.importing.dealing import deal
from trocar_trainables.segmentation.data.importing.labelling import Labelled, label_frames
from trocar_trainables.segmentation.data.importing.official_splits import assign_official_splits
from trocar_trainables.segmentation.data.importing.output import Output
from trocar_trainables.segmentation.data.importing.preview import draw_preview
from trocar_trainables.segmentation.data.importing.videos import name_videos
from trocar_trainables.support.wording import counted, some

READERS: tuple[Reader, ...] = (
    coco.read,
    labelme.read,
    cvat.read,
    labelme.read_exported,
    voc.read,
    nnunet.read,
    cholecseg8k.read,
    endovis2017.read,
    yolo.read,
)
"""Tried in this order. `folders.read` takes what none of them recognises."""

_log = logging.getLogger("trocar")


def import_folder(source: Path, target: Path, options: Options, template: str) -> Path:
    """Write a manifest, a space and a preview for the data in `source`, and log what was found.

    Args:
        source: The data folder, as an absolute path. Nothing in it is changed.
        target: The folder to write to, as an absolute path.
        options: What the user has said about the data.
        template: The text of a space, which is given this data and its name.

    Returns:
        The space's path.

    Raises:
        InputError: The data is faulty or ambiguous, or a file would be overwritten. Nothing has
            been written then.
    """
    with Output(source, target, template) as output:
        folder = Folder(source, options)
        found = (reader(folder) for reader in READERS)
        reading = next(filter(None, found), None) or folders.read(folder)
        _note_unused_images(folder, reading)
        reading.entries = _without_repeats(folder, _with_labels(folder, reading))
        name_videos(folder, reading.entries)
        keep_train = assign_official_splits(folder, reading)
        labelled = label_frames(folder, reading, output)
        folder.notes += deal(reading.entries, labelled.shown, keep_train)
        preview, size = draw_preview(reading.entries, labelled, output)
        space = output.finish(reading.entries, labelled.masks, labelled.legend, preview, size)
    for line in _describe(folder, reading, labelled):
        _log.info(line)
    _log.info(f"Look at {target / PREVIEW} to see that the masks were read correctly.")
    return space


def _with_labels(folder: Folder, reading: Reading) -> list[Entry]:
    """Leave out the frames without labels, or keep them as background."""
    bare = [entry.image for entry in reading.entries if entry.mask is None]
    meaning = folder.options.unlabelled or reading.unlabelled
    frames = f"{counted(len(bare), 'frame')} without labels ({some(bare, 3)})"
    if bare and meaning == "unknown":
        others = f" Nor do {len(bare) - 1:,} more." * (len(bare) > 1)
        raise InputError(
            f"{folder.root / bare[0]}: has no mask.{others} Give --unlabelled skip to leave such "
            "frames out, or --unlabelled background if they show no class."
        )
    if bare and meaning == "background":
        folder.notes.append(f"Took {frames} as background. --unlabelled skip leaves them out.")
    elif bare:
        folder.notes.append(f"Left out {frames}.")
    if len(bare) == len(reading.entries):
        raise InputError(f"{folder.root}: found no frame with labels.", *folder.all_notes())
    return [entry for entry in reading.entries if entry.mask or meaning == "background"]


def _without_repeats(folder: Folder, entries: list[Entry]) -> list[Entry]:
    """Links can lead to one folder twice. Its frames count once, under a split if any."""
    real = functools.cache(lambda place: (folder.root / place).resolve())

    def rank(entry: Entry) -> tuple[bool, bool]:
        place = entry.image.parent
        return not any(map(named_splits, place.parts)), real(place) != folder.root / place

    best: dict[tuple[Path, str], Entry] = {}
    for entry in entries:
        key = real(entry.image.parent), entry.image.name
        if (first := best.setdefault(key, entry)) is not entry:
            if first.image == entry.image or not (rank(first)[0] or rank(entry)[0]):
                raise InputError(
                    f"{folder.root / entry.image}: this frame is listed twice, also as "
                    f"{first.image}. Pick one with --images GLOB or --masks GLOB."
                )
            best[key], spare = sorted((first, entry), key=rank)
            folder.remark("Left out the second path that a link gives to a frame", spare.image)
    return list(best.values())


def _note_unused_images(folder: Folder, reading: Reading) -> None:
    used = folder.used.union(*((entry.image, entry.mask) for entry in reading.entries))
    if unused := [path for path in folder.images if path not in used]:
        places = Counter(path.parent for path in unused)
        folder.notes.append(
            f"Left out {counted(len(unused), 'image')} in {some(places, 3)}, such as {unused[0]}: "
            "they are neither labelled frames nor the masks in use."
        )


def _describe(folder: Folder, reading: Reading, labelled: Labelled) -> list[str]:
    videos = dict.fromkeys(entry.video for entry in reading.entries)
    classes = [f"{each.id} {each.name}" for each in labelled.legend.classes]
    frames = counted(len(reading.entries), "frame")
    of = "as stills" if folder.options.stills else f"of {len(videos):,} videos ({some(videos)})"
    lines = [
        f"Recognised {reading.title}.",
        f"Found {frames} {of}, and {counted(len(classes), 'class')}: {some(classes, 30)}.",
        *folder.all_notes(),
    ]
    if (folder.root / "Video01/Labels").is_dir():
        lines.append("If this is CaDIS, the shipped space `cadis` knows its tasks and splits.")
    if any(each.name == f"class {each.id}" for each in labelled.legend.classes):
        lines.append("Name the classes in classes.csv before you sweep.")
    return lines
