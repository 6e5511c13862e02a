"""Frames and masks that are paired by their names, in any arrangement of folders.

This covers CamVid, EndoVis 2018, Kvasir-SEG and Roboflow's masks, among many others.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.class_masks import find_layers, read_layers
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.listed_classes import with_listed_classes
from trocar_trainables.segmentation.data.formats.shared.organ_folders import refuse_organ_folders
from trocar_trainables.segmentation.data.formats.shared.pairing import (
    Group,
    count_pairs,
    frames_and_masks,
    group_exactly,
    group_loosely,
)
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.support.wording import some


def read(folder: Folder) -> Reading:
    """Pair the folder's images. This is the last reader, so it refuses what it cannot read."""
    frames, masks = frames_and_masks(folder)
    groups = [
        (_distinct(folder, owners), _distinct(folder, found))
        for owners, found in group_exactly(folder, frames, masks)
    ]
    masks = [mask for _, found in groups for mask in found]
    paired = sum(len(found) for owners, found in groups if owners)
    if paired < len(masks) and frames:
        layers = {} if paired else find_layers(frames, masks)
        loose = group_loosely(frames, masks)
        if layers and (max(map(len, layers.values())) > 1 or count_pairs(loose) < len(layers)):
            joined = {layer.file for each in layers.values() for layer in each}
            _refuse_odd_groups(folder, [([], [mask]) for mask in masks if mask not in joined])
            return read_layers(folder, frames, layers)
        groups = max(groups, loose, key=count_pairs)
    if not any(all(group) for group in groups):
        raise InputError(_no_pairs(folder), *folder.all_notes())
    refuse_organ_folders(folder, [found[0] for owners, found in groups if owners and found])
    return with_listed_classes(folder, read_groups(folder, groups))


def read_groups(folder: Folder, groups: Sequence[Group]) -> Reading:
    """A reading of the groups. Folders of frames that have no masks at all are left out."""
    labelled = {frame.parent for frames, masks in groups for frame in frames if masks}
    kept = [([f for f in frames if f.parent in labelled], masks) for frames, masks in groups]
    if folder.options.images:  # The other masks are those of frames that it left out.
        kept = [group for group in kept if group[0]]
    spare = [masks[-1] for frames, masks in kept if len(masks) > len(frames)]
    if len(spare) >= sum(bool(frames) for frames, _ in kept):
        raise InputError(
            f"{folder.root}: frames have several kinds of mask, such as {spare[-1]}. Say which to "
            "use with --masks GLOB, as in --masks '*_watershed_mask.png'."
        )
    _refuse_odd_groups(folder, kept)
    entries = [Entry(frame, next(iter(masks), None)) for frames, masks in kept for frame in frames]
    from_roboflow = any(".rf." in entry.image.name for entry in entries)
    title = "Roboflow's export of masks" if from_roboflow else "frames and masks, paired by name"
    return Reading(title, entries, unlabelled="unknown", official_splits=from_roboflow)


def _distinct(folder: Folder, paths: list[Path]) -> list[Path]:
    """The paths without those that only a linked folder tells from another."""
    if len(paths) < 2:
        return paths
    return list(
        {((folder.root / each.parent).resolve(), each.name): each for each in paths}.values()
    )


def _refuse_odd_groups(folder: Folder, groups: Sequence[Group]) -> None:
    problems = []
    for frames, masks in groups:
        if masks and not frames and not folder.options.images:
            problems.append(
                f"{folder.root / masks[0]}: a mask without a frame. Add the frame, or pick the "
                "files to use with --images GLOB and --masks GLOB."
            )
        elif frames and masks and len(frames + masks) > 2:
            problems.append(
                f"{folder.root}: cannot tell which of these belong together: "
                f"{some(frames + masks)}. Pick one of each with --images GLOB and --masks GLOB."
            )
    if problems:
        raise InputError(*problems)


def _no_pairs(folder: Folder) -> str:
    counts = Counter(path.parent for path in folder.images)
    held = some([f"{Path(place, '*')} ({count:,})" for place, count in counts.most_common()], 4)
    return (
        f"{folder.root}: found no frame with a mask. Its images are {held or 'missing'}. A mask "
        "must have its frame's name. Say which files are which with --images GLOB and --masks "
        "GLOB, as in --images 'photos/*' --masks 'drawn/*'."
    )
