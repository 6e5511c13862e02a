"""What `trocar check` shows about the data."""

from collections import Counter
from pathlib import Path

from trocar_trainables.pipeline import SPLITS, DataSummary, Table
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.reports.metrics.calibration import CALIBRATION_SCORES
from trocar_trainables.reports.metrics.captions import require_meteor, score_captions
from trocar_trainables.reports.metrics.validation import ALWAYS_SCORED, METRICS, score_facts
from trocar_trainables.reports.portable.vocabulary import tokenize


def summarize(data: ReportsData, cache: Path) -> DataSummary:
    dataset = read_dataset(data, cache)
    if data.official_meteor:
        require_meteor()
    parts = {
        (domain, split): frames
        for domain in dataset.domains
        for split in SPLITS
        if (frames := dataset.select(split, domain))
    }
    tables = [
        Table(
            "Frames",
            ("domain", "split", "sequences", "frames", "distinct captions"),
            [
                (
                    *part,
                    len({f.sequence for f in frames}),
                    len(frames),
                    len({f.caption for f in frames}),
                )
                for part, frames in parts.items()
            ],
        )
    ]
    counts = [Counter(name for f in frames for name in f.classes) for frames in parts.values()]
    unseen = sorted(set().union(*counts).difference(dataset.classes))
    if any(counts):
        kinds = dict.fromkeys(dataset.classes, "new") | dict.fromkeys(dataset.old_classes, "old")
        rows: list[list[str | int]] = [
            [name, kind, *(count[name] for count in counts)]
            for name, kind in (kinds | dict.fromkeys(unseen, "untrained")).items()
        ]
        tables.append(Table("Regions", ("class", "kind", *map(" ".join, parts)), rows))
    tables.append(_floors(dataset))

    notes = list(dataset.notes)
    if data.format == "synthetic":
        notes.append(
            f"These frames are synthetic, drawn into {dataset.frames[0].path.parents[3]}. Their "
            "scores say nothing about surgery."
        )
    if unseen:
        notes.append(f"No training frame shows these classes: {', '.join(unseen)}.")
    asked = {word for frame in dataset.select("val") for word in tokenize(frame.caption)}
    if unknown := sorted(asked.difference(dataset.vocabulary.words)):
        notes.append(
            "No model can say these validation words, which training captions hold less than "
            f"twice: {', '.join(unknown)}."
        )
    if dataset.domains == ["source"]:
        notes.append("There is no target domain, and so no adaptation.")
    bare = sum(not frame.boxes for frame in dataset.frames)
    if bare and data.boxes and not dataset.precomputed:
        notes.append(f"Frames without boxes, which need params.regions=patches: {bare}.")
    notes += _instrument_notes(dataset)
    metrics = _validation_metrics(dataset)
    absent = [name for name in METRICS if name not in metrics] + _absent_extractor_metrics(dataset)
    figures = {
        "frames": len(dataset.frames),
        "videos": len({frame.sequence for frame in dataset.frames}),
        "splits": Counter(frame.split for frame in dataset.frames),
        "instruments": dataset.instruments.names,
    }
    return DataSummary(dataset.fingerprint, tables, notes, metrics, absent, figures)


def _instrument_notes(dataset: Dataset) -> list[str]:
    instruments = dataset.instruments
    if not instruments.names:
        return ["List the instruments in data.instruments, to score whether captions are true."]
    captions = {frame.caption for frame in dataset.frames}
    if unnamed := sorted(set(instruments.names).difference(*map(instruments.named_in, captions))):
        return [
            f"No caption names these instruments: {', '.join(unnamed)}. In data.instruments, "
            "list the names that the captions use."
        ]
    return []


def _validation_metrics(dataset: Dataset) -> list[str]:
    names = []
    for domain in dataset.domains:
        frames = dataset.select("val", domain)
        facts = score_facts([frame.caption for frame in frames], frames, dataset)
        names += [f"val/{domain}/{name}" for name in (*ALWAYS_SCORED, *facts)]
    return names


def _absent_extractor_metrics(dataset: Dataset) -> list[str]:
    """The extractor's scores need validation regions of a known class, old or new."""
    shown = {name for frame in dataset.select("val") if frame.boxes for name in frame.classes}
    known = shown.intersection(dataset.classes)
    kinds = {"old" if name in dataset.old_classes else "new" for name in known}
    names = [f"accuracy_{kind}" for kind in ("old", "new") if kind not in kinds]
    return [f"extractor/{name}" for name in (*names, *(() if known else CALIBRATION_SCORES))]


def _floors(dataset: Dataset) -> Table:
    shown = ["bleu4", "rouge_l", "cider", "meteor_stem"]
    shown += ["instrument_f1", "hallucination"] * bool(dataset.instruments.names)
    rows: list[list[str | float]] = []
    for domain in dataset.domains:
        caption, frames = dataset.commonest_caption(domain), dataset.select("val", domain)
        said = [caption] * len(frames)
        scores = score_captions(said, [frame.caption for frame in frames])
        scores |= score_facts(said, frames, dataset)
        rows.append([domain, caption, *(round(scores[name], 3) for name in shown)])
    title = "Floor: the commonest training caption, scored on validation"
    return Table(title, ("domain", "caption", *shown), rows)
