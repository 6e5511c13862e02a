"""A plain table with a row for each frame: `image`, `caption` and `video`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import natural_order
from trocar_trainables.media.images import is_image
from trocar_trainables.media.tables import TableRow, parse_number, read_table
from trocar_trainables.reports.data.dataset import Frame, caption_fault
from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.reports.data.timing import frame_times

COLUMNS = ("image", "caption", "video")


def video_key(name: str) -> str:
    """A spreadsheet or YAML drops the zeros of `007`, and people vary case and spacing."""
    name = " ".join(normalize("NFC", name).casefold().split())
    return name.lstrip("0") or "0" if name.isdecimal() else name


def read_videos(path: Path) -> dict[str, list[TableRow]]:
    """The rows that have a caption, by video."""
    rows = read_table(path, COLUMNS, ("seconds", "split"), prose=("caption",))
    rows = [row for row in rows if row["caption"]]
    if problems := [
        f"{row.place}: no {column}. Fill it in."
        for row in rows
        for column in COLUMNS
        if not row[column]
    ]:
        raise InputError(*problems)
    videos = defaultdict(list)
    for row in rows:
        # An accent that is stored apart from its letter would cut the word in two.
        row.cells["caption"] = normalize("NFC", row["caption"])
        videos[video_key(row["video"])].append(row)
    return {own[0]["video"]: own for own in videos.values()}


def list_table(data: ReportsData, problems: list[str], notes: list[str]) -> Iterator[Frame]:
    assert data.root is not None
    videos = read_videos(data.root / data.table)
    found = list(data.find_videos(videos, video_key, problems))
    if unused := sorted(videos.keys() - {video for _, _, video in found}, key=natural_order):
        notes.append(f"Videos in no split, which are left out: {', '.join(unused)}.")
    places: dict[Path, str] = {}
    for domain, split, video in found:
        rows = sorted(videos[video], key=lambda row: natural_order(row["image"]))
        paths = [_image(data.root, row) for row in rows]
        times = frame_times([path.stem for path in paths], data.fps)
        is_timed = bool(data.fps)
        if any(row["seconds"] for row in rows):
            times, is_timed = list(map(_seconds, rows)), True
            problems += (
                f"{row.place}: seconds is {row['seconds']!r}, not a number such as 12.5."
                for row, seconds in zip(rows, times, strict=True)
                if math.isnan(seconds)
            )
        for row, path, seconds in zip(rows, paths, times, strict=True):
            if (first := places.setdefault(path, row.place)) != row.place:
                problems.append(f"{row.place}: {row['image']} is also in {first}. Keep one row.")
            elif is_image(path) and path.suffix in row["caption"]:
                problems.append(f"{row.place}: the caption holds rows. Look for an unclosed quote.")
            elif fault := caption_fault(row["caption"]):
                problems.append(f"{row.place}: {fault}")
            elif not path.is_file():
                problems.append(f"{row.place}: {path} does not exist. Correct the image's path.")
            else:
                yield Frame(
                    domain, split, video, path, row["caption"], [], [], None, seconds, is_timed
                )


def listed_seconds(root: Path) -> dict[Path, float]:
    """The images to which a `captions.csv` in this folder gives a time, if there is one."""
    try:
        rows = read_table(root / "captions.csv", ("image", "seconds"))
    except InputError:
        return {}
    return {_image(root, row): _seconds(row) for row in rows if not math.isnan(_seconds(row))}


def _image(root: Path, row: TableRow) -> Path:
    return root / row["image"].replace("\\", "/")


def _seconds(row: TableRow) -> float:
    """NaN unless the row gives a time."""
    seconds = parse_number(row["seconds"])
    return seconds if 0 <= seconds < math.inf else math.nan
