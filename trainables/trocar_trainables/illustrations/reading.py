"""Reading the folder that `illustrate` filled. docs/extending.md describes its files."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from trocar_trainables.illustrations.classes import class_illustrations
from trocar_trainables.illustrations.items import Illustration, Picture, PictureTable

_MOST_ROWS = 100


def read_illustrations(folder: Path) -> list[Illustration]:
    """Raises `FileNotFoundError` if the folder is removed meanwhile. A missing one has none."""
    files = {path.name: path for path in sorted(folder.glob("[!.]*.*")) if path.is_file()}
    found: list[Illustration] = []
    if "details.json" in files:
        found += class_illustrations(json.loads(files["details.json"].read_bytes()))
    if "captions.json" in files:
        found += _captions(json.loads(files["captions.json"].read_bytes()), files)
    found += (_table(path) for path in files.values() if path.suffix == ".csv")
    found += (_picture(path) for path in files.values() if path.suffix in (".png", ".svg"))
    return found


def _title(path: Path) -> str:
    return path.stem.replace("_", " ")


def _picture(path: Path) -> Picture:
    return Picture(_title(path), path.read_bytes(), path.suffix)


def _table(path: Path) -> PictureTable:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        columns, *rows = list(islice(csv.reader(file), _MOST_ROWS + 2)) or [[]]
    cut = f" (the first {_MOST_ROWS} rows)" if len(rows) > _MOST_ROWS else ""
    return PictureTable(_title(path) + cut, columns, rows[:_MOST_ROWS])


def _captions(entries: list[dict[str, Any]], files: Mapping[str, Path]) -> Iterator[PictureTable]:
    if not entries:
        return
    columns = [key for key in entries[0] if key != "picture"]
    wrong = frozenset(
        row
        for row, entry in enumerate(entries)
        if _words(entry["prediction"]) != _words(entry["reference"])
    )
    pictures = [files.get(entry.get("picture", "")) for entry in entries]
    yield PictureTable(
        f"Sample captions: {len(wrong)} of {len(entries)} differ from their reference",
        columns,
        [[entry.get(key, "") for key in columns] for entry in entries],
        [_picture(path) if path else None for path in pictures] if any(pictures) else (),
        wrong,
    )


def _words(caption: str) -> list[str]:
    return re.findall(r"\w+", caption.lower())
