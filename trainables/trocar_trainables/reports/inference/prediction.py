"""Writing an export's captions: a table of all frames, and a report for each sequence."""

import csv
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import read_upright
from trocar_trainables.media.video import VIDEO_SUFFIXES, open_video
from trocar_trainables.reports.data.annotations import read_annotation
from trocar_trainables.reports.data.declared_times import DeclaredTimes
from trocar_trainables.reports.data.frames import load_frame
from trocar_trainables.reports.data.timing import frame_times
from trocar_trainables.reports.inference.loading import Model
from trocar_trainables.reports.inference.report import (
    Line,
    format_report,
    format_subtitles,
    make_spans,
)
from trocar_trainables.reports.inference.sources import WANTED, Source, file_of, find_sequences
from trocar_trainables.reports.sequences.neighbours import describe_sequence
from trocar_trainables.wording import progress

_COLUMNS = ["sequence", "frame", "caption", "confidence"]

Seen = tuple[str, float, Tensor | None]
"""A frame's name, its time or else its number, and, unless it lacks boxes, its regions."""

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
    reports, is_timed, declared = {}, {}, DeclaredTimes()
    sequences = find_sequences(source, model.reads)
    for folder, frames in sequences.items():
        if not frames:
            continue
        # Names keep the folders below the input, where `source/1` and `target/1` may both be.
        name = folder.resolve().name
        if source in folder.parents:
            top = Path(source.resolve().name if source in sequences else "")
            name = (top / folder.relative_to(source)).as_posix()
        files = list(map(file_of, frames))
        times = None if fps else declared.of(files)
        is_timed[name] = bool(fps or times)
        times = times or frame_times([file.stem for file in files], fps)
        reports[name] = _describe(model, _read(model, frames, times, problems), is_timed[name])
    if problems:
        raise InputError(*problems)
    if all(line.confidence is None for lines in reports.values() for line in lines):
        raise InputError(f"{source}: nothing to describe. Give {WANTED[model.reads]}.")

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
    model: Model, frames: Sequence[Source], times: Sequence[float], problems: list[str]
) -> list[Seen]:
    """The frames in order of time."""
    timed = sorted(zip(frames, times, strict=True), key=lambda row: row[1])
    seen = []
    for frame, time in progress(timed, "Reading frames"):
        try:
            seen.append((file_of(frame).stem, time, _regions(model, frame)))
        except InputError as error:
            problems += error.problems
    return seen


def _regions(model: Model, frame: Source) -> Tensor | None:
    regions: Tensor | None = None
    if not isinstance(frame, Path):
        if frame.xml and (annotation := read_annotation(frame.xml)).boxes:
            regions = model.boxed_regions(load_frame(frame, annotation), annotation.boxes)
    elif model.reads == "patches":
        regions = model.predictor.embed(read_upright(frame))
    else:
        regions = model.precomputed_regions(frame)
    return regions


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
