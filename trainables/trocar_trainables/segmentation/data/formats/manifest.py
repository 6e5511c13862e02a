"""The `manifest` format: a folder with `frames.csv` and `classes.csv`."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from trocar_trainables.errors import InputError
from trocar_trainables.media.tables import read_table
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.listing import (
    IGNORED,
    Catalogue,
    Frame,
    SemanticClass,
    assign_labels,
    folded,
)
from trocar_trainables.segmentation.data.settings import parse_color, parse_id

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_ENDOVIS_2017 = re.compile(r"test/(instrument_dataset_\d+)", re.IGNORECASE)
"""A test sequence that continues a training one, in tables that do not say so."""


def read_manifest(root: Path, ignore: Sequence[int | str]) -> Catalogue:
    """Read both tables. `ignore` holds the mask ids and colours that neither train nor score."""
    try:
        frames, problems = _read_frames(root)
    except InputError as error:
        frames, problems = [], list(error.problems)
    try:
        declared = read_classes(root / "classes.csv")
    except InputError as error:
        raise InputError(*error.problems, *problems) from None
    classes, labels = label_classes(declared, ignore)
    if not 2 <= len(classes) <= IGNORED:
        raise InputError(
            f"{root / 'classes.csv'}: list from 2 to {IGNORED} classes that are not ignored, the "
            f"background included. It has {len(classes)}.",
            *problems,
        )
    return Catalogue(classes, labels, frames, problems)


def label_classes(
    declared: Sequence[SemanticClass], ignore: Sequence[int | str]
) -> tuple[list[SemanticClass], dict[str, int]]:
    """The classes that are not ignored, and the label of each id and colour."""
    values: list[tuple[SemanticClass, list[int | str]]] = [
        (each, [each.id, each.color] if each.color else [each.id]) for each in declared
    ]
    # A class's id and colour are two spellings of one thing, so ignoring either ignores both.
    spellings = [value for _, both in values if set(both) & set(ignore) for value in both]
    return assign_labels(values, [*ignore, *spellings])


def read_classes(path: Path) -> list[SemanticClass]:
    """The rows of a `classes.csv`, in the order of their ids."""
    classes, problems = [], []
    seen: set[tuple[str, int | str]] = set()
    groups: dict[str, str] = {"rare": "rare"}
    for row in read_table(path, ["id", "name"], ["group", "color", "colour"]):
        color = row["color"] or row["colour"]
        group = groups.setdefault(folded(row["group"]), row["group"])
        try:
            each = SemanticClass(
                parse_id(row["id"]),
                row["name"],
                (group,) if group else (),
                color and parse_color(color),
            )
        except ValueError as error:
            problems.append(f"{row.place}: {error}")
            continue
        if not each.name:
            problems.append(f"{row.place}: class {each.id} has no name. Give it one.")
        for key in (("id", each.id), ("name", each.name), ("colour", each.color)):
            if key in seen and key[1] != "":
                problems.append(
                    f"{row.place}: the {key[0]} {key[1]!r} is taken. Give each class its own."
                )
            seen.add(key)
        classes.append(each)
    if problems:
        raise InputError(*problems)
    return sorted(classes, key=lambda each: each.id)


def _read_frames(root: Path) -> tuple[list[Frame], list[str]]:
    table = root / "frames.csv"
    rows = read_table(table, ["image", "mask", "video"], ["split", "continues"])
    if not rows:
        raise InputError(f"{table}: no frames. List one in each row.")
    has_splits = any(row["split"] for row in rows)
    locate = _locator(root)
    frames, problems = [], []
    videos: dict[str, str] = {}
    earlier: dict[str, str] = {}
    listed: set[Path] = set()
    for row in progress(rows, "Finding files"):
        image, mask = locate(row["image"]), locate(row["mask"])
        split = SPLIT_NAMES.get(row["split"].lower(), "")
        faults = [
            f"the {column} is empty. Fill it in."
            for column in ("image", "mask", "video")
            if not row[column]
        ]
        faults += [
            f"the {column} {row[column]} is missing. Restore it, or give its path from {root}."
            for column, path in (("image", image), ("mask", mask))
            if row[column] and path is None
        ]
        if has_splits and not split:
            faults.append(f"the split is {row['split']!r}. Write train, val or test.")
        official = _ENDOVIS_2017.fullmatch(row["video"]) if split == "test" else None
        if continues := row["continues"] or (official[1] if official else ""):
            stated = earlier.setdefault(folded(row["video"]), continues)
            if folded(stated) != folded(continues):
                faults.append(f"its video continues {stated!r} in an earlier row. Name only one.")
        if image in listed:
            faults.append(f"{row['image']} is listed twice. Remove one of its rows.")
        problems += [f"{row.place}: {fault}" for fault in faults]
        if image and mask and not faults:
            listed.add(image)
            video = videos.setdefault(folded(row["video"]), row["video"])
            frames.append(Frame(image, mask, video, split))
    firsts = {video: _first_part(video, earlier, videos) for video in videos.values()}
    return [replace(frame, continues=firsts[frame.video]) for frame in frames], problems


def _first_part(video: str, earlier: Mapping[str, str], spellings: Mapping[str, str]) -> str:
    """Follow `continues` to its end, which need not be in the table. Empty for a first part."""
    parts = [video]
    while True:
        name = earlier.get(folded(parts[-1]), parts[-1])
        if (name := spellings.get(folded(name), name)) in parts:
            # Of videos that continue each other in a circle, any can stand for the operation.
            first = min(parts[parts.index(name) :])
            return "" if first == video else first
        parts.append(name)


def _locator(root: Path) -> Callable[[str], Path | None]:
    """Find files as Windows and macOS do: whatever the slash, case or encoding of accents."""

    @functools.cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in folder.glob("*"):
            found.setdefault(folded(path.name), []).append(path)
        return found

    def locate(text: str) -> Path | None:
        written = PureWindowsPath(text)
        # Unlike Path.is_file, this does not raise for a name that is too long.
        if os.path.isfile(path := root / written.as_posix()):  # noqa: PTH113
            return path
        path = root
        for part in written.parts:
            matches = entries(path).get(folded(part), [])
            if len(matches) != 1:
                return None
            path = matches[0]
        return path if path.is_file() else None

    return locate
