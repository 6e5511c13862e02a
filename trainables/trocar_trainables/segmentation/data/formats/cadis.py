"""CaDIS (Grammatikopoulou et al. 2021) as it is distributed."""

from pathlib import Path, PureWindowsPath

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import list_images
from trocar_trainables.media.tables import read_table
from trocar_trainables.segmentation.data.listing import (
    Catalogue,
    Frame,
    SemanticClass,
    assign_labels,
)
from trocar_trainables.segmentation.data.settings import SegmentationData

_RAW_IDS = range(36)
_NOT_TOOLS = ("Pupil", "Surgical Tape", "Hand", "Eye Retractors", "Iris", "Skin", "Cornea")
_ANATOMY = (0, 4, 5, 6)
_TASK_3_TOOLS = (
    "Hydrodissection Cannula",
    "Viscoelastic Cannula",
    "Capsulorhexis Cystotome",
    "Rycroft Cannula",
    "Bonn Forceps",
    "Primary Knife",
    "Phacoemulsifier Handpiece",
    "Lens Injector",
    "I/A Handpiece",
    "Secondary Knife",
    "Micromanipulator",
    "I/A Handpiece Handle",
    "Capsulorhexis Forceps",
    "Rycroft Cannula Handle",
    "Phacoemulsifier Handpiece Handle",
    "Capsulorhexis Cystotome Handle",
    "Secondary Knife Handle",
    "Lens Injector Handle",
)
# Each task's classes from id 7 upward, with their raw ids. Raw ids left out are ignored.
_TOOLS: dict[int, dict[str, list[int]]] = {
    1: {"Instrument": list(_RAW_IDS[7:])},
    2: {
        "Cannula": [7, 8, 10, 20, 27, 32],
        "Capsulorhexis Cystotome": [9, 22],
        "Tissue Forceps": [11, 33],
        "Primary Knife": [12, 28],
        "Phacoemulsifier Handpiece": [13, 21],
        "Lens Injector": [14, 24],
        "I/A Handpiece": [15, 18],
        "Secondary Knife": [16, 23],
        "Micromanipulator": [17],
        "Capsulorhexis Forceps": [19],
    },
    3: {name: [raw] for raw, name in enumerate(_TASK_3_TOOLS, start=7)},
}
# The lists behind the paper's table 2, which are shorter than its "under 10% of frames".
_RARE = {1: {2}, 2: {9, 10, 12, 14, 16}, 3: {11, 12, 14, 16, *range(18, 25)}}
_HELD_OUT = {5: "val", 7: "val", 16: "val", 2: "test", 12: "test", 22: "test"}
_VIDEOS = range(1, 26)


def read_cadis(root: Path, data: SegmentationData) -> Catalogue:
    """List the frames below `root`, with the task, splits and corrections that `data` names."""
    folders = {number: root / f"Video{number:02}" for number in _VIDEOS}
    images = {number: list_images(folder / "Images") for number, folder in folders.items()}
    if not any(images.values()):
        raise InputError(
            f"{root}: no frames under Video01/Images. Set data.root to the folder that holds "
            "Video01 to Video25."
        )
    names = {image.stem for found in images.values() for image in found}
    blacklisted = _read_blacklist(data.blacklist, names) if data.blacklist else set()
    corrected = _find_corrections(data.relabelled, names) if data.relabelled else {}
    frames, problems, notes = [], [], []
    for number, folder in folders.items():
        split = _HELD_OUT.get(number, "train")
        if split == "test" and data.splits == "merged":
            split = "val"
        masks = {mask.stem: mask for mask in list_images(folder / "Labels")} | corrected
        for image in images[number]:
            if image.stem in blacklisted and image.stem not in corrected:
                continue
            if image.stem in masks:
                frames.append(Frame(image, masks[image.stem], folder.name, split))
            else:
                problems.append(f"{folder / 'Labels' / image.name}: no such mask. Restore it.")
    if absent := [folders[number].name for number in _VIDEOS if not images[number]]:
        notes.append(f"This is only part of CaDIS: no frames in {', '.join(absent)}.")
    if data.splits == "merged":
        notes.append("The test videos are part of validation, so there is no test split.")
        if not data.blacklist:
            notes.append("The paper's tables 1 and 2 also need data.blacklist, which is not set.")
    return Catalogue(*task_classes(data.task, data.ignore), frames, problems, notes)


def task_classes(
    task: int, ignore: tuple[int | str, ...] = ()
) -> tuple[list[SemanticClass], dict[str, int]]:
    """A task's classes, and the label of each raw id."""
    raw_ids = {name: [raw] for raw, name in enumerate(_NOT_TOOLS)} | _TOOLS[task]
    values = []
    for number, (name, stored) in enumerate(raw_ids.items()):
        kind = "anatomy" if number in _ANATOMY else "other" if name in _NOT_TOOLS else "instruments"
        groups = (kind, "rare") if number in _RARE[task] else (kind,)
        values.append((SemanticClass(number, name, groups), stored))
    unused = set(_RAW_IDS).difference(*raw_ids.values())
    return assign_labels(values, [*ignore, *unused])


def _read_blacklist(path: Path, frames: set[str]) -> set[str]:
    # The authors' 2 marks a frame that is kept, and for which they publish a corrected mask.
    flags = {"0": False, "1": True, "2": False, "false": False, "true": True}
    listed, problems = {}, []
    for row in read_table(path, ["img_path", "blacklisted"]):
        flag = flags.get(row["blacklisted"].lower().removesuffix(".0"))
        if flag is None:
            problems.append(
                f"{row.place}: blacklisted is {row['blacklisted']!r}. Write 1 to leave the frame "
                "out, and 0 or 2 to keep it."
            )
        listed[PureWindowsPath(row["img_path"]).stem] = flag
    if frames.isdisjoint(listed):
        problems.append(f"{path}: img_path names no frame of CaDIS. Use the authors' table.")
    if problems:
        raise InputError(*problems)
    return {name for name, flag in listed.items() if flag}


def _find_corrections(folder: Path, frames: set[str]) -> dict[str, Path]:
    found = {mask.stem: mask for mask in list_images(folder, recursive=True) if mask.stem in frames}
    if not found:
        raise InputError(
            f"{folder}: no mask is named after a frame of CaDIS. Set data.relabelled to the "
            "folder of corrected masks."
        )
    return found
