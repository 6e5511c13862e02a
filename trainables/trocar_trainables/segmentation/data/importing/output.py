"""The files that `trocar init` writes. They appear together, or not at all."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import name_for_space
from trocar_trainables.media.images import bits_needed, read_levels, to_8_bits
from trocar_trainables.media.tables import FORMULA, write_table
from trocar_trainables.segmentation.data.formats.manifest import label_classes, read_classes
from trocar_trainables.segmentation.data.importing.folder import DRAWN, PREVIEW, Entry
from trocar_trainables.segmentation.data.listing import IGNORED, SemanticClass
from trocar_trainables.segmentation.data.masks import label_of, open_mask
from trocar_trainables.segmentation.inference import overlays

_FRAMES, _COLUMNS = 6, 2
_MOST_TRIED = 30
_PANEL_WIDTH, _GAP = 320, 12


@dataclass
class Legend:
    """The meaning of the values in masks, as `classes.csv` and `data.ignore` will give it."""

    classes: list[SemanticClass]
    ignore: list[int | str]
    readings: dict[str, str]
    """Whether the masks hold ids or colours; see `masks.usual_readings`."""


@contextmanager
def drafted(source: Path, target: Path, template: str) -> Iterator["Output"]:
    """Collects the files in a hidden folder, which leaving the `with` block removes."""
    _refuse_existing(target, "frames.csv", "space.yaml")
    is_new = not target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".trocar-draft-", dir=target) as draft:
            yield Output(source, target, Path(draft), template)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Give --out.") from None
    finally:
        if is_new:
            with suppress(OSError):  # It is empty only after a failure.
                target.rmdir()


def _refuse_existing(target: Path, *names: str) -> None:
    if any(os.path.lexists(target / name) for name in names):
        every = ("frames.csv", "classes.csv", "space.yaml", DRAWN)
        existing = ", ".join(name for name in every if os.path.lexists(target / name))
        raise InputError(f"{target} already has {existing}. Move them, or give --out.")


@dataclass
class Output:
    _source: Path
    _target: Path
    _draft: Path
    _template: str
    _drawn: set[str] = field(default_factory=set)

    def save_mask(self, entry: Entry, ids: NDArray[Any]) -> Path:
        """Write a drawn mask, and the frame too if it has no file. Returns the mask's path."""
        if not self._drawn:
            _refuse_existing(self._target, DRAWN)
        name = entry.image.with_suffix(".png")
        while str(name).casefold() in self._drawn:  # a.jpg beside a.png
            name = name.with_stem(f"{name.stem}_")
        self._drawn.add(str(name).casefold())
        file = self._draft / DRAWN / "masks" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(ids.astype(np.uint8 if ids.max() < 256 else np.uint16)).save(file)
        if entry.content:
            self.frame(entry).parent.mkdir(parents=True, exist_ok=True)
            self.frame(entry).write_bytes(entry.content())
        return file

    def frame(self, entry: Entry) -> Path:
        """Where an entry's image is now."""
        return (self._draft / DRAWN / "frames" if entry.content else self._source) / entry.image

    def finish(self, entries: list[Entry], legend: Legend) -> None:
        """Write all, and move it into the target."""
        preview, side = _draw_preview(entries, legend, self)
        self._write_frames(entries)
        self._write_classes(legend)
        space = self._space(entries, legend, side)
        (self._draft / "space.yaml").write_text(space, "utf-8")
        preview.save(self._draft / PREVIEW, compress_level=1)
        for name in (DRAWN, PREVIEW, "classes.csv", "frames.csv", "space.yaml"):
            if (self._draft / name).exists():
                (self._draft / name).replace(self._target / name)

    def _write_frames(self, entries: Sequence[Entry]) -> None:
        way = Path(os.path.relpath(self._source, self._target))

        def cell(file: Path) -> str:
            is_drawn = self._draft.name in file.parts
            root, start = (self._draft, Path()) if is_drawn else (self._source, way)
            text = start.joinpath(*file.parts[len(root.parts) :]).as_posix()
            if not text.isprintable() and re.search(r"[\x00-\x1f\ud800-\udfff]", text):
                raise InputError(f"{str(file)!a}: a table cannot hold this name. Rename it.")
            # A spreadsheet would run a cell that starts like a formula. `./` changes no path.
            return f"./{text}" if text.startswith(FORMULA) else text

        columns = {
            "image": [cell(self.frame(entry)) for entry in entries],
            "mask": [cell(Path(str(entry.mask))) for entry in entries],
            **{key: [getattr(e, key) for e in entries] for key in ("video", "split", "continues")},
        }
        self._write("frames.csv", columns)

    def _write_classes(self, legend: Legend) -> None:
        if os.path.lexists(own := self._target / "classes.csv"):
            with suppress(InputError):  # The user's own table can stay if it says the same.
                if [e for e in read_classes(own) if e.id not in legend.ignore] == legend.classes:
                    return
            _refuse_existing(self._target, "classes.csv")
        columns = {
            "id": [str(each.id) for each in legend.classes],
            "name": [each.name for each in legend.classes],
            "group": ["".join(each.groups) for each in legend.classes],
            "color": [each.color for each in legend.classes],
        }
        self._write("classes.csv", columns)

    def _write(self, table: str, columns: dict[str, list[str]]) -> None:
        filled = {name: cells for name, cells in columns.items() if any(cells)}
        write_table(self._draft / table, list(filled), zip(*filled.values(), strict=True))

    def _space(self, entries: Sequence[Entry], legend: Legend, side: int) -> str:
        name = name_for_space(self._source)
        training = sum(entry.split == "train" for entry in entries)
        data = (
            "data:\n  format: manifest\n  root: . # holds frames.csv and classes.csv\n"
            f"  ignore: {json.dumps(legend.ignore)} # mask values that neither train nor score"
        )
        lines = {"name": f"name: {json.dumps(name, ensure_ascii=False)}", "data": data}
        text = re.sub(r"(?m)^(name|data): .*", lambda line: lines[line[1]], self._template)
        # Frames are not enlarged, and a batch is never larger than the training split.
        limits = {"resolution": max(32, side), "batch_size": max(2, training)}
        return re.sub(
            r"(?m)^  (resolution|batch_size): (\d+)",
            lambda line: f"  {line[1]}: {min(int(line[2]), limits[line[1]])}",
            text,
        )


def _draw_preview(
    entries: Sequence[Entry], known: Legend, output: Output
) -> tuple[Image.Image, int]:
    """A few frames with their masks and classes, to reveal a misreading, and a frame's longer side.

    Faulty frames are left to `trocar check`.
    """
    samples = {}
    problems: list[str] = []
    for row in _candidates([entry.shows for entry in entries])[:_MOST_TRIED]:
        try:
            samples[row] = _load(entries[row], known, output)
        except InputError as error:
            problems += error.problems
        if len(samples) == _FRAMES:
            break
    if not samples:
        raise InputError(*problems[:3])
    deep = [int(levels.max()) for levels, _ in samples.values() if levels.dtype != np.uint8]
    bits = bits_needed(max(deep, default=0))
    colors = overlays.class_colors(known.classes)
    panels = [
        _panel(
            f"{entries[row].image}   ({entries[row].split})",
            to_8_bits(levels, bits),
            labels,
            colors,
        )
        for row, (levels, labels) in sorted(samples.items())
    ]
    rows = [
        overlays.side_by_side(panels[i : i + _COLUMNS], _GAP)
        for i in range(0, len(panels), _COLUMNS)
    ]
    keys = [f"{each.id} {each.name}" for each in known.classes]
    rows.append(overlays.legend(keys, colors, rows[0].width))
    note = "Frames are beside their labels. Striped pixels are ignored."
    rows.append(overlays.caption(note, rows[0].width, margin=2))
    return overlays.stack(rows), max(next(iter(samples.values()))[1].shape)


def _candidates(shown: Sequence[frozenset[int]]) -> list[int]:
    """First frames that together show every class, then frames from all over the data."""
    first = {classes: row for row, classes in reversed(list(enumerate(shown)))}
    missing, rows = frozenset().union(*first), []
    while missing:
        best = max(first, key=lambda classes: len(classes & missing))
        rows.append(first[best])
        missing -= best
    # Steps of the golden ratio spread evenly, however many are taken.
    rows += [int(n * 0.618 % 1 * len(shown)) for n in range(_MOST_TRIED)]
    return list(dict.fromkeys(rows))


def _load(entry: Entry, known: Legend, output: Output) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    levels, mask = read_levels(output.frame(entry)), open_mask(Path(str(entry.mask)))
    if mask.places.shape != levels.shape[:2]:
        raise InputError(
            f"{entry.image}: {levels.shape[1]}×{levels.shape[0]} pixels, but its labels are for "
            f"{mask.places.shape[1]}×{mask.places.shape[0]}. Export both at one size."
        )
    labels = label_classes(known.classes, known.ignore)[1]
    found = (label_of(value, labels) for value in mask.values.read(labels, known.readings))
    table = np.array([IGNORED if label is None else label for label in found], np.uint8)
    return levels, table.take(mask.places)


def _panel(
    title: str, pixels: NDArray[Any], labels: NDArray[Any], colors: list[str]
) -> Image.Image:
    height, width = labels.shape
    size = (_PANEL_WIDTH, min(max(round(_PANEL_WIDTH * height / width), 1), 2 * _PANEL_WIDTH))
    frame = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
    small = np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
    tinted = np.array(overlays.overlay(frame, small, colors))
    stripes = (np.indices(small.shape).sum(axis=0) // 3 % 2 * 255).astype(np.uint8)
    tinted[small == IGNORED] = stripes[small == IGNORED, None]
    pair = overlays.side_by_side([frame, Image.fromarray(tinted)], 2)
    return overlays.stack([overlays.caption(title, pair.width, margin=2), pair])
