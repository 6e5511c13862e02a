"""What `trocar check` shows about the data."""

from collections import Counter
from pathlib import Path

from trocar_trainables.pipeline import SPLITS, DataSummary, Table
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.settings import DOMAINS, Dataset, ReportsData
from trocar_trainables.reports.metrics.calibration import CALIBRATION_SCORES
from trocar_trainables.reports.metrics.captions import CAPTION_SCORES, score_captions
from trocar_trainables.reports.metrics.meteor import require_meteor
from trocar_trainables.reports.portable.vocabulary import tokenize


def summarize(data: ReportsData, cache: Path) -> DataSummary:
    dataset = read_dataset(data, cache)
    if data.official_meteor:
        require_meteor()
    parts = {
        (domain, split): frames
        for domain in DOMAINS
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
    if not dataset.precomputed:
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
    return DataSummary(dataset.fingerprint, tables, notes, absent_metrics=_absent_metrics(dataset))


def _absent_metrics(dataset: Dataset) -> list[str]:
    """The extractor's scores need validation regions of a known class, old or new."""
    shown = {name for frame in dataset.select("val") for name in frame.classes}
    known = shown.intersection(dataset.classes)
    kinds = {"old" if name in dataset.old_classes else "new" for name in known}
    names = [f"accuracy_{kind}" for kind in ("old", "new") if kind not in kinds]
    return [f"extractor/{name}" for name in (*names, *(() if known else CALIBRATION_SCORES))]


def _floors(dataset: Dataset) -> Table:
    rows: list[list[str | float]] = []
    for domain in DOMAINS:
        caption = dataset.commonest_caption(domain)
        references = [frame.caption for frame in dataset.select("val", domain)]
        scores = score_captions([caption] * len(references), references)
        rows.append([domain, caption, *(round(score, 3) for score in scores.values())])
    title = "Floor: the commonest training caption, scored on validation"
    return Table(title, ("domain", "caption", *CAPTION_SCORES), rows)
