"""The files that `trocar init` writes. They appear together, or not at all."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.common.folders import name_for_space
from trocar_trainables.common.tables import FORMULA, write_table
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.manifest import read_classes
from trocar_trainables.segmentation.data.formats.shared.folder import DRAWN, PREVIEW
from trocar_trainables.segmentation.data.formats.shared.reading import Entry
from trocar_trainables.segmentation.data.importing.legend import Legend


class Output:
    """Collects the files in a hidden draft folder, which leaving the `with` block removes."""

    def __init__(self, source: Path, target: Path, template: str) -> None:
        """`template` is the text of the space to adapt to the data."""
        self._source, self._target, self._template = source, target, template
        self._draft = target / f".trocar-draft-{uuid.uuid4().hex}"
        self._is_new = not target.exists()
        self._drawn: set[str] = set()

    def __enter__(self) -> Self:
        self._refuse_existing("frames.csv", "space.yaml")
        try:
            self._draft.mkdir(parents=True)
        except OSError as error:
            message = f"cannot write to {self._target}: {error.strerror}. Give --out."
            raise InputError(message) from None
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
        if error and self._is_new:
            with suppress(OSError):
                self._target.rmdir()

    def save_mask(self, entry: Entry, ids: NDArray[Any]) -> Path:
        """Write a drawn mask, and the frame too if it has no file. Returns the mask's path."""
        if not self._drawn:
            self._refuse_existing(DRAWN)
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

    def finish(
        self,
        entries: Sequence[Entry],
        masks: Sequence[Path],
        legend: Legend,
        preview: Image.Image,
        size: tuple[int, int],
    ) -> Path:
        """Write the tables, the space and the preview, and move all into the target.

        Args:
            entries: The frames, with their videos and splits.
            masks: Each frame's mask file.
            legend: The classes, and the values to ignore.
            preview: The picture to save.
            size: A frame's width and height.

        Returns:
            The space's path.
        """
        self._write_frames(entries, masks)
        self._write_classes(legend)
        (self._draft / "space.yaml").write_text(self._space(entries, legend, size), "utf-8")
        preview.save(self._draft / PREVIEW, compress_level=1)
        for name in (DRAWN, PREVIEW, "classes.csv", "frames.csv", "space.yaml"):
            if (self._draft / name).exists():
                (self._draft / name).replace(self._target / name)
        return self._target / "space.yaml"

    def _refuse_existing(self, *names: str) -> None:
        if any(os.path.lexists(self._target / name) for name in names):
            every = ("frames.csv", "classes.csv", "space.yaml", DRAWN)
            existing = ", ".join(name for name in every if os.path.lexists(self._target / name))
            raise InputError(f"{self._target} already has {existing}. Move them, or give --out.")

    def _write_frames(self, entries: Sequence[Entry], masks: Sequence[Path]) -> None:
        way = Path(os.path.relpath(self._source, self._target))

        def cell(file: Path) -> str:
            is_drawn = self._draft.name in file.parts
            root, start = (self._draft, Path()) if is_drawn else (self._source, way)
            text = start.joinpath(*file.parts[len(root.parts) :]).as_posix()
            if not text.isprintable() and re.search(r"[\x00-\x1f\ud800-\udfff]", text):
                raise InputError(f"{str(file)!a}: a table cannot hold this name. Rename it.")
            # A spreadsheet would run a cell that starts like a formula. `./` changes no path.
            return f"./{text}" if text.startswith(FORMULA) else text

        rows = (
            (cell(self.frame(entry)), cell(mask), entry.video, entry.split)
            for entry, mask in zip(entries, masks, strict=True)
        )
        write_table(self._draft / "frames.csv", ["image", "mask", "video", "split"], rows)

    def _write_classes(self, legend: Legend) -> None:
        if os.path.lexists(own := self._target / "classes.csv"):
            with suppress(InputError):  # The user's own table can stay if it says the same.
                if [
                    each for each in read_classes(own) if str(each.id) not in legend.ignore
                ] == legend.classes:
                    return
            self._refuse_existing("classes.csv")
        columns = {
            "id": [str(each.id) for each in legend.classes],
            "name": [each.name for each in legend.classes],
            "group": ["".join(each.groups) for each in legend.classes],
            "color": [each.color for each in legend.classes],
        }
        filled = {name: cells for name, cells in columns.items() if any(cells)}
        write_table(self._draft / "classes.csv", list(filled), zip(*filled.values(), strict=True))

    def _space(self, entries: Sequence[Entry], legend: Legend, size: tuple[int, int]) -> str:
        name = name_for_space(self._source)
        training = sum(entry.split == "train" for entry in entries)
        ignore = json.dumps([each if each[0] == "#" else int(each) for each in legend.ignore])
        data = (
            "data:\n  format: manifest\n  root: . # holds frames.csv and classes.csv\n"
            f"  ignore: {ignore} # mask ids or colours that neither train nor score"
        )
        lines = {"name": f"name: {json.dumps(name, ensure_ascii=False)}", "data": data}
        text = re.sub(r"(?m)^(name|data): .*", lambda line: lines[line[1]], self._template)
        # Frames are not enlarged, and a batch is never larger than the training split.
        limits = {"resolution": max(32, *size), "batch_size": max(2, training)}
        return re.sub(
            r"(?m)^  (resolution|batch_size): (\d+)",
            lambda line: f"  {line[1]}: {min(int(line[2]), limits[line[1]])}",
            text,
        )
