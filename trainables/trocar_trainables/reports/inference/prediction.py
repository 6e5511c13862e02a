"""Writing an export's captions: a table of all frames, and a report for each sequence."""

import csv
import itertools
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from trocar_trainables.common.folders import natural_order
from trocar_trainables.common.images import IMAGE_SUFFIXES
from trocar_trainables.errors import InputError
from trocar_trainables.reports.data.annotations import read_annotation
from trocar_trainables.reports.data.frames import FRAMES_FOLDER, FrameFiles, load_frame, pair_files
from trocar_trainables.reports.inference.loading import load_captioning_predictor
from trocar_trainables.reports.metrics.evaluation import precomputed_regions

_BATCH = 256

Source = FrameFiles | Path
"""A frame with its XML file, or a file of precomputed features."""


@dataclass(frozen=True)
class Line:
    frame: str
    caption: str = ""
    confidence: float | None = None
    """None for a frame without boxes, about which nothing is said."""


def write_predictions(export: Path, source: Path, out: Path) -> list[Path]:
    source = source.absolute()
    predictor = load_captioning_predictor(export)
    predictor.move_to("cuda" if torch.cuda.is_available() else "cpu")
    takes_frames = predictor.encoder is not None
    sequences = _find_frames(source) if takes_frames else _find_features(source)

    problems: list[str] = []
    reports = {}
    for folder, frames in sequences.items():
        # Names keep the folders below the input, where `source/1` and `target/1` may both be.
        name = folder.relative_to(source).as_posix() if source in folder.parents else None
        reports[name or folder.resolve().name] = _describe(predictor, frames, problems)
    if problems:
        raise InputError(*problems)
    if all(line.confidence is None for lines in reports.values() for line in lines):
        wanted = (
            f"a frame, a sequence or a folder of sequences, with images in {FRAMES_FOLDER}/ and "
            "their boxes in XML files of the same names, in xml_new/ or xml/"
            if takes_frames
            else "a .npy file of region features, or a folder of them"
        )
        raise InputError(f"{source}: nothing to describe. Give {wanted}.")

    written = [out / "captions.csv"]
    out.mkdir(parents=True, exist_ok=True)
    _write_table(written[0], reports)
    for name, lines in reports.items():
        written.append(out / f"{name}.report.txt")
        written[-1].parent.mkdir(parents=True, exist_ok=True)
        written[-1].write_text(format_report(name, lines), encoding="utf-8")
    return written


def _visible(root: Path, pattern: str) -> list[Path]:
    found = (p for p in root.rglob(pattern) if "/." not in f"/{p.relative_to(root).as_posix()}")
    return sorted(found, key=natural_order)


def _find_frames(source: Path) -> dict[Path, list[Source]]:
    if source.is_dir():
        folders = [source] if source.name == FRAMES_FOLDER else _visible(source, FRAMES_FOLDER)
        return {folder.parent: [*pair_files(folder.parent)] for folder in folders}
    if source.suffix.lower() not in IMAGE_SUFFIXES:
        return {}
    if source.parent.name == FRAMES_FOLDER:
        sequence = source.parents[1]
        return {sequence: [files for files in pair_files(sequence) if source in files.images]}
    beside = source.with_suffix(".xml")
    return {source.parent: [FrameFiles([source], beside if beside.exists() else None)]}


def _find_features(source: Path) -> dict[Path, list[Source]]:
    sequences: dict[Path, list[Source]] = {}
    for path in _visible(source, "*") if source.is_dir() else [source]:
        if path.suffix.lower() == ".npy":
            sequences.setdefault(path.parent, []).append(path)
    return sequences


def _read(predictor: Any, frame: Source) -> tuple[str, torch.Tensor | None]:
    """A frame's name, and its regions' features if it has boxes."""
    if isinstance(frame, Path):
        return frame.stem, precomputed_regions(predictor, frame)
    name = (frame.xml or frame.images[0]).stem
    if frame.xml is None or not (annotation := read_annotation(frame.xml)).boxes:
        return name, None
    return name, predictor.embed(load_frame(frame, annotation), annotation.boxes)


def _describe(predictor: Any, frames: list[Source], problems: list[str]) -> list[Line]:
    lines = []
    for start in range(0, len(frames), _BATCH):
        batch = []
        for frame in frames[start : start + _BATCH]:
            try:
                batch.append(_read(predictor, frame))
            except InputError as error:
                problems += error.problems
        boxed = [regions for _, regions in batch if regions is not None]
        said = iter(predictor.generator.describe(boxed) if boxed else [])
        lines += [Line(name) if found is None else Line(name, *next(said)) for name, found in batch]
    return lines


def _write_table(path: Path, reports: dict[str, list[Line]]) -> None:
    def as_text(cell: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["sequence", "frame", "caption", "confidence"])
        for sequence, lines in reports.items():
            for line in lines:
                confidence = "" if line.confidence is None else f"{line.confidence:.4f}"
                table.writerow([*map(as_text, (sequence, line.frame, line.caption)), confidence])


def format_report(sequence: str, lines: list[Line]) -> str:
    """One row for each span of frames with the same caption."""
    rows = [("Span", "Frames", "Confidence", "What happens")]
    for _, group in itertools.groupby(lines, lambda line: (line.caption, line.confidence is None)):
        span = list(group)
        where = " – ".join(dict.fromkeys((span[0].frame, span[-1].frame)))
        if confidences := [line.confidence for line in span if line.confidence is not None]:
            sentence = f"{span[0].caption.capitalize()}."
            rows.append((where, str(len(span)), f"{fmean(confidences):.2f}", sentence))
        else:
            rows.append((where, str(len(span)), "", "(no boxes)"))
    width = max(len(row[0]) for row in rows)
    table = "".join(f"{a:<{width}}  {b:>6}  {c:>10}  {d}\n" for a, b, c, d in rows)
    return f"Report on {sequence}\nWritten by a research model. Not for clinical use.\n\n{table}"
