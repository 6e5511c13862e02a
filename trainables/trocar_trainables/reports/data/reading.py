"""Reading and checking a whole data set, in full only the first time that its content is seen."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trocar_trainables.common.recognition import frame_digest
from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest, hash_files
from trocar_trainables.media.images import MOST_BYTES, hash_pixels, read_frame, read_upright
from trocar_trainables.progress import progress
from trocar_trainables.reports.data.cholect50 import list_cholect50
from trocar_trainables.reports.data.dataset import Dataset, Frame, by_sequence
from trocar_trainables.reports.data.frames import (
    FRAMES_FOLDER,
    find_sequences,
    load_frame,
    pair_files,
    read_annotation,
)
from trocar_trainables.reports.data.instruments import class_name
from trocar_trainables.reports.data.precomputed import list_precomputed, read_features
from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.reports.data.synthetic import draw_dataset
from trocar_trainables.reports.data.table import list_table
from trocar_trainables.reports.data.timing import frame_times
from trocar_trainables.reports.portable.encoders import fit_box
from trocar_trainables.stages import stage

Heartbeat = Callable[[], None]

_FORMAT = 5
_DRAWN = ("format", "root", "source", "target")


def read_dataset(data: ReportsData, cache: Path, heartbeat: Heartbeat = lambda: None) -> Dataset:
    """Read and check all the data. Raises one `InputError` with every fault."""
    if data.format == "synthetic":
        drawn = draw_dataset(data.synthetic_frames, cache, heartbeat)
        data = data.model_copy(update={key: getattr(drawn, key) for key in _DRAWN})
    readers = {"frames": _read_frames, "precomputed": _read_precomputed}
    try:
        dataset = readers.get(data.format, _read_videos)(data, cache, heartbeat)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{error.filename}: {error.strerror}. Restore or remove it.") from None
    if blank := sum(frame.digest is None for frame in dataset.frames):
        dataset.notes.append(f"Blank frames: {blank}.")
    return replace(dataset, listed_instruments=tuple(map(class_name, data.instruments)))


def _checked(
    check: Callable[[], Any], fingerprint: str, problems: list[str], cache: Path, beat: Heartbeat
) -> Any:
    """Run `check` and cache its result. Raises `InputError` if `problems` is then not empty."""

    def findings() -> Any:
        found = check()
        if problems:
            raise InputError(*dict.fromkeys(problems))
        return found

    def build(folder: Path) -> None:
        (folder / "findings.json").write_text(json.dumps(findings()), encoding="utf-8")

    if problems:
        findings()
    folder = stage(cache, "reports-index", [_FORMAT, fingerprint], build, beat)
    return json.loads((folder / "findings.json").read_bytes())


def _hash_contents(paths: list[Path], cache: Path) -> dict[Path, str]:
    """Each file's hash. One that is too large for any of the readers to accept is not read."""
    small = [path for path in paths if path.stat().st_size <= MOST_BYTES]
    return dict.fromkeys(paths, "huge") | dict(zip(small, hash_files(small, cache), strict=True))


def _shared_content(files: Iterable[tuple[Path, str, str | None]]) -> Iterable[str]:
    """A problem for each (path, split, hash) that another split holds too, unless it is blank."""
    first: dict[str | None, tuple[Path, str]] = {}
    for path, split, content in files:
        other, other_split = first.setdefault(content, (path, split))
        if content and other_split != split:
            yield f"{path} ({split}) is the same as {other} ({other_split}). Remove one of them."


def _read_frames(data: ReportsData, cache: Path, heartbeat: Heartbeat) -> Dataset:
    problems: list[str] = []
    sequences = list(find_sequences(data, problems))
    listed = [(place, files) for place, folder in sequences for files in pair_files(folder)]
    hashes = _hash_contents([path for _, files in listed for path in files.paths], cache)
    fingerprint = digest(
        [
            [place for place, _ in sequences],
            [[*place, [(p.name, hashes[p]) for p in files.paths]] for place, files in listed],
            *([] if data.boxes else ["without boxes"]),
        ]
    )

    def check() -> Any:
        kept, contents, used, bare = [], [], set(), []
        for row, ((_, split, sequence), files) in enumerate(listed):
            heartbeat()
            try:
                if not (files.xml and (found := read_annotation(files.xml, data.boxes)).caption):
                    continue
                picture = frame_digest(load_frame(files, found))
                kept.append([row, found.caption, found.classes, found.boxes, picture])
                contents.append((files.images[0], split, picture))
                if not found.boxes:
                    bare.append(files.xml)
            except InputError as error:
                problems.extend(error.problems)
            used.add(sequence)
        problems.extend(_shared_content(contents))
        problems.extend(
            f"{xml}: a caption but no <objects>. Add its boxes, remove it, or set data.boxes=false."
            for xml in bare
            if len(bare) < len(kept)
        )
        problems.extend(
            f"{folder}: no frame with a caption. It needs images in {FRAMES_FOLDER}/, and for each "
            "an XML file of the same name, with a <caption>, in xml_new/ or xml/."
            for (_, _, sequence), folder in sequences
            if sequence not in used
        )
        return kept

    frames = []
    for row, *content in _checked(check, fingerprint, problems, cache, heartbeat):
        (domain, split, sequence), files = listed[row]
        frames.append(Frame(domain, split, sequence, files.images[0], *content))
    skipped = len(listed) - len(frames)
    notes = [f"Frames without a caption, which are left out: {skipped}."] if skipped else []
    return Dataset(fingerprint, _timed(frames, data.fps), notes)


def _timed(frames: list[Frame], fps: float | None) -> list[Frame]:
    """The frames with the times that their names give."""
    timed = list(frames)
    for rows in by_sequence(frames).values():
        times = frame_times([frames[row].path.stem for row in rows], fps)
        for row, seconds in zip(rows, times, strict=True):
            timed[row] = replace(frames[row], seconds=seconds, is_timed=bool(fps))
    return timed


def _read_videos(data: ReportsData, cache: Path, heartbeat: Heartbeat) -> Dataset:
    """CholecT50, or a table."""
    problems: list[str] = []
    notes: list[str] = []
    frames = list((list_table if data.format == "table" else list_cholect50)(data, problems, notes))
    hashes = _hash_contents([frame.path for frame in frames], cache)
    fingerprint = digest(
        [
            [f.domain, f.split, f.name, f.caption, f.classes, f.boxes, f.seconds, hashes[f.path]]
            for f in frames
        ]
    )

    def check() -> Any:
        found, contents = [], []
        for frame in progress(frames, "Checking frames"):
            heartbeat()
            try:
                found.append(_check_image(frame))
                contents.append((frame.path, frame.split, found[-1][1]))
            except InputError as error:
                problems.extend(error.problems)
        problems.extend(_shared_content(contents))
        return found

    findings = _checked(check, fingerprint, problems, cache, heartbeat)
    frames = [
        replace(frame, boxes=boxes, digest=picture)
        for frame, (boxes, picture) in zip(frames, findings, strict=True)
    ]
    return Dataset(fingerprint, frames, notes)


def _check_image(frame: Frame) -> tuple[list[list[float]], str | None]:
    """A frame's boxes, from fractions into pixels, and its hash unless it is blank."""
    pixels = (read_frame if frame.boxes else read_upright)(frame.path)
    height, width = pixels.shape[:2]
    scaled = ((a * width, b * height, c * width, d * height) for a, b, c, d in frame.boxes)
    # On frames that were scaled down, a thin box keeps two pixels.
    boxes = [
        [left, top, max(right - 1, round(left) + 1), max(bottom - 1, round(top) + 1)]
        for left, top, right, bottom in scaled
    ]
    try:
        for box in boxes:
            fit_box(box, width, height)
    except ValueError as error:
        raise InputError(f"{frame.path}: {error}. Correct it, or set data.boxes=false.") from None
    return boxes, frame_digest(pixels)


def _read_precomputed(data: ReportsData, cache: Path, heartbeat: Heartbeat) -> Dataset:
    problems: list[str] = []
    frames = list(list_precomputed(data, problems))
    hashes = _hash_contents([frame.path for frame in frames], cache)
    hashed = [(frame, hashes[frame.path]) for frame in frames]
    fingerprint = digest([[f.domain, f.split, f.name, f.caption, content] for f, content in hashed])

    def check() -> list[str]:
        widths, digests = {}, []
        for frame in frames:
            heartbeat()
            try:
                features = read_features(frame.path)
                widths[frame.path] = features.shape[1]
                digests.append(hash_pixels(features.ravel().view("uint8")))
            except InputError as error:
                problems.extend(error.problems)
        for usual, _ in Counter(widths.values()).most_common(1):
            problems.extend(
                f"{path}: {width} features for each region, where most files have {usual}. "
                "Compute all of them with one extractor."
                for path, width in widths.items()
                if width != usual
            )
        readable = ((f.path, f.split, content) for f, content in hashed if f.path in widths)
        problems.extend(_shared_content(readable))
        return digests

    digests = _checked(check, fingerprint, problems, cache, heartbeat)
    frames = [replace(frame, digest=found) for frame, found in zip(frames, digests, strict=True)]
    return Dataset(fingerprint, _timed(frames, data.fps), [], precomputed=True)
