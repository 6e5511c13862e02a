"""Writing an export's captions: a table of all frames, and a report for each sequence."""

import csv
import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import natural_order, walk
from trocar_trainables.media.images import is_image
from trocar_trainables.media.video import VIDEO_SUFFIXES, images_among, open_video
from trocar_trainables.progress import progress
from trocar_trainables.reports.data.cholect50 import FPS, label_files
from trocar_trainables.reports.data.frames import (
    FRAMES_FOLDER,
    FrameFiles,
    load_frame,
    pair_files,
    read_annotation,
)
from trocar_trainables.reports.data.table import listed_seconds
from trocar_trainables.reports.data.timing import frame_times
from trocar_trainables.reports.inference.exporting import Model
from trocar_trainables.reports.inference.report import (
    Line,
    format_report,
    format_subtitles,
    make_spans,
)
from trocar_trainables.reports.neighbours import describe_sequence

_COLUMNS = ["sequence", "frame", "caption", "confidence"]

Seen = tuple[str, float, Tensor | None]
"""A frame's name, its time or else its number, and, unless it lacks boxes, its regions."""

_WANTED = {
    "boxes": f"a frame, a sequence or a folder of sequences, with images in {FRAMES_FOLDER}/ and "
    "their boxes in XML files of the same names, in xml_new/ or xml/. Only a model that was "
    "trained with params.regions=patches takes a video, or frames without boxes",
    "patches": "a video, an image or a folder of images",
    "features": "a .npy file of region features, or a folder of them",
}
"""For each kind of model, what it can describe."""

_MOST_LEVELS = 4
"""How far above an image its table is looked for."""

_log = logging.getLogger("trocar")


def write_predictions(
    export: Path, source: Path, out: Path, fps: float | None, device: str
) -> list[Path]:
    """`fps` is how much a frame's number rises in a second. It overrules the source's own times."""
    source = source.absolute()
    model = Model(export, device)
    if model.reads == "patches" and source.is_file() and source.suffix.lower() in VIDEO_SUFFIXES:
        return _predict_video(model, source, out, fps)

    table = out / "captions.csv"
    if table.is_file() and not table.read_bytes().startswith(",".join(_COLUMNS).encode()):
        raise InputError(f"{table}: this table is no prediction. Write to another folder.")
    problems: list[str] = []
    reports, is_timed = {}, {}
    listed = functools.cache(listed_seconds)  # One table may hold all the sequences.
    sequences = _find_sequences(source, model.reads)
    for folder, frames in sequences.items():
        if not frames:
            continue
        # Names keep the folders below the input, where `source/1` and `target/1` may both be.
        name = folder.resolve().name
        if source in folder.parents:
            top = Path(source.resolve().name if source in sequences else "")
            name = (top / folder.relative_to(source)).as_posix()
        files = [frame.file for frame in frames]
        times = None if fps else _declared_times(files, listed)
        is_timed[name] = bool(fps or times)
        times = times or frame_times([file.stem for file in files], fps)
        reports[name] = _describe(model, _read(model, frames, times, problems), is_timed[name])
    if problems:
        raise InputError(*problems)
    if all(line.confidence is None for lines in reports.values() for line in lines):
        raise InputError(f"{source}: nothing to describe. Give {_WANTED[model.reads]}.")

    written = [table]
    out.mkdir(parents=True, exist_ok=True)
    _write_table(
        table, _COLUMNS, (_cells(name, line) for name in reports for line in reports[name])
    )
    for name, lines in reports.items():
        written.append(out / f"{name}.report.txt")
        written[-1].parent.mkdir(parents=True, exist_ok=True)
        report = format_report(name, make_spans(lines, model.report), model.report, is_timed[name])
        written[-1].write_text(report, encoding="utf-8")
    return written


def _predict_video(model: Model, source: Path, out: Path, fps: float | None) -> list[Path]:
    """Describes the first frame of each second."""
    seen: list[Seen] = []
    with open_video(source) as video:
        if not (fps or video.is_timed):
            raise InputError(f"{source}: holds neither times nor a frame rate. Give it with --fps.")
        due, end = 0, 0.0
        for picture in progress(video, "Reading frames", video.expected_frames):
            start = picture.number / fps if fps else picture.seconds
            end = start + 1 / (fps or video.rate)
            if (seconds := round(start, 3)) >= due:
                seen.append((str(picture.number), seconds, model.predictor.embed(picture.pixels)))
                due = math.floor(seconds) + 1
    lines = _describe(model, seen, is_timed=True)
    spans = make_spans(lines, model.report, end)
    out.mkdir(parents=True, exist_ok=True)
    written = [out / f"{source.stem}.{kind}" for kind in ("report.txt", "vtt", "captions.csv")]
    report = format_report(source.name, spans, model.report, is_timed=True)
    written[0].write_text(report, encoding="utf-8")
    written[1].write_text(format_subtitles(spans), encoding="utf-8")
    rows = ([*_cells(source.stem, line), str(line.seconds)] for line in lines)
    _write_table(written[2], [*_COLUMNS, "seconds"], rows)
    for note in video.notes():
        _log.warning(note)
    return written


def _read(
    model: Model, frames: Sequence[FrameFiles], times: Sequence[float], problems: list[str]
) -> list[Seen]:
    """The frames in order of time."""
    timed = sorted(zip(frames, times, strict=True), key=lambda row: row[1])
    seen = []
    for frame, time in progress(timed, "Reading frames"):
        try:
            seen.append((frame.file.stem, time, _regions(model, frame)))
        except InputError as error:
            problems += error.problems
    return seen


def _regions(model: Model, frame: FrameFiles) -> Tensor | None:
    if model.reads != "boxes":
        return model.unboxed_regions(frame.images[0])
    if frame.xml and (annotation := read_annotation(frame.xml)).boxes:
        return model.boxed_regions(load_frame(frame, annotation), annotation.boxes)
    return None


def _describe(model: Model, seen: Sequence[Seen], is_timed: bool) -> list[Line]:
    regions = [found for _, _, found in seen if found is not None]
    times = model.report.pace.convert([t for _, t, found in seen if found is not None], is_timed)
    said = iter(describe_sequence(model.generator, regions, times, model.report.persistence))
    return [
        Line(name, time, (own := next(said)).caption, own.confidence)
        if found is not None
        else Line(name, time)
        for name, time, found in seen
    ]


def _cells(sequence: str, line: Line) -> list[str]:
    confidence = "" if line.confidence is None else f"{line.confidence:.4f}"
    return [sequence, line.frame, line.caption, confidence]


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    def as_text(cell: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *(map(as_text, row) for row in rows)])


def _find_sequences(source: Path, reads: str) -> dict[Path, list[FrameFiles]]:
    """Each sequence's folder, with its frames. `reads` is that of the `Model`."""
    if reads == "boxes":
        return _boxed_frames(source)
    files = [source / path for path in walk(source, _log.warning)] if source.is_dir() else [source]
    if reads == "features":
        files = [path for path in files if path.suffix.lower() == ".npy"]
    else:
        files = images_among(files, _log.warning)
        # In the paper's layout, other folders of a sequence hold masks and the right camera's view.
        files = [path for path in files if path.parent.name == FRAMES_FOLDER] or files
    sequences: dict[Path, list[FrameFiles]] = {}
    for path in files:
        folder = path.parents[path.parent.name == FRAMES_FOLDER]
        sequences.setdefault(folder, []).append(FrameFiles([path]))
    return sequences


def _boxed_frames(source: Path) -> dict[Path, list[FrameFiles]]:
    if source.is_dir():
        found = [source] if source.name == FRAMES_FOLDER else source.rglob(FRAMES_FOLDER)
        visible = (p for p in found if not any(n[0] == "." for n in p.relative_to(source).parts))
        return {p.parent: pair_files(p.parent) for p in sorted(visible, key=natural_order)}
    if not is_image(source):
        return {}
    if source.parent.name == FRAMES_FOLDER:
        sequence = source.parents[1]
        return {sequence: [files for files in pair_files(sequence) if source in files.images]}
    beside = source.with_suffix(".xml")
    return {source.parent: [FrameFiles([source], beside if beside.exists() else None)]}


def _declared_times(
    images: Sequence[Path], listed: Callable[[Path], dict[Path, float]]
) -> list[float] | None:
    """The seconds that a data set's own files give to one folder's images, if they do to all."""
    folder = images[0].parent
    is_cholect50 = folder.parent.name == "videos" and folder.name in label_files(folder.parents[1])
    if is_cholect50 and all(image.stem.isdecimal() for image in images):
        return [int(image.stem) / FPS for image in images]
    for seconds in map(listed, images[0].parents[:_MOST_LEVELS]):
        if all(image in seconds for image in images):
            return [seconds[image] for image in images]
    return None
