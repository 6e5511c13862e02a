"""Scoring an export on a split."""

import math
from pathlib import Path

from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import read_frame
from trocar_trainables.pipeline import Context, Evaluation, Row, Split, Table
from trocar_trainables.progress import progress
from trocar_trainables.reports.data.dataset import Dataset, Frame, list_digests
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.inference.exporting import Model
from trocar_trainables.reports.metrics.captions import score_captions, wants_meteor
from trocar_trainables.reports.metrics.validation import Outcome, run_captioner, score_outcomes

_HIGHEST = {"cider": 10, "loss": math.inf, "brier": 2, "span_ratio": math.inf}
"""Every other metric is at most 1."""


def evaluate_export(export: Path, context: Context, split: Split) -> Evaluation | None:
    dataset = read_dataset(context.data, context.cache, context.heartbeat).in_fold(context.fold)
    scored = [frame for frame in dataset.select(split) if frame.sequence not in context.left_out]
    if not scored:
        return None
    model = Model(export, context.device)
    if dataset.precomputed != (model.reads == "features"):
        wanted = "frames" if dataset.precomputed else "precomputed"
        raise InputError(f"this model needs data in the {wanted} format, as it was trained on.")
    if model.reads == "boxes":
        dataset.require_boxes(scored)
    dataset = dataset.with_absent(model.report.instruments)

    persistence, meteor = model.report.persistence, wants_meteor(context)

    def regions_of(frame: Frame) -> Tensor:
        context.heartbeat()
        if model.reads == "boxes":
            return model.boxed_regions(read_frame(frame.path), frame.boxes)
        return model.unboxed_regions(frame.path)

    def score(outcomes: list[Outcome]) -> dict[str, float]:
        if not outcomes:  # Without a domain's only sequence there is nothing to score.
            return {}
        scores = score_outcomes(outcomes, dataset, meteor, persistence.weight > 0)
        return {f"{split}/{outcomes[0].frame.domain}/{name}": x for name, x in scores.items()}

    metrics: dict[str, float] = {}
    without_video, by_video, digests, by_frame = {}, {}, {}, list[Row]()
    for domain in dataset.domains:
        frames = [frame for frame in scored if frame.domain == domain]
        regions = list(map(regions_of, progress(frames, f"Reading {split} frames")))
        outcomes = run_captioner(model.generator, frames, regions, persistence, context.heartbeat)
        without = {}
        for sequence in dict.fromkeys(outcome.frame.sequence for outcome in outcomes):
            own = [outcome for outcome in outcomes if outcome.frame.sequence == sequence]
            without[sequence] = score([o for o in outcomes if o.frame.sequence != sequence])
            by_video[sequence] = score(own)
            digests[sequence] = list_digests(outcome.frame for outcome in own)
            by_frame += (_frame_row(outcome, dataset) for outcome in own)
        metrics |= (scores := score(outcomes))
        for name in scores:
            without_video[name] = {
                video: rest.get(name, math.nan) for video, rest in without.items()
            }

    by_instrument = _instrument_scores(metrics, context)
    table = Table("Instruments", ("instrument", "F1"), list(by_instrument.items()))
    return Evaluation(
        metrics,
        without_video,
        by_instrument,
        digests,
        class_score="Instrument F1",
        bounds={name: (0, _HIGHEST.get(name.split("/")[2], 1)) for name in metrics},
        by_video=by_video,
        by_frame=by_frame,
        tables=[table] if by_instrument else [],
    )


def _instrument_scores(metrics: dict[str, float], context: Context) -> dict[str, float]:
    """Each instrument's F1 in the objective's domain, or else in the last one that was scored."""
    scored = [name.split("/")[1] for name in metrics]
    asked = [name.split("/")[1] for name in context.objectives if name.startswith("val/")]
    domain = next((each for each in asked if each in scored), scored[-1])
    found = {name.partition(f"/{domain}/f1/")[2]: value for name, value in metrics.items()}
    return {name: value for name, value in found.items() if name}


def _frame_row(outcome: Outcome, dataset: Dataset) -> Row:
    frame, prediction = outcome.frame, outcome.said.caption
    return {
        "video": frame.sequence,
        "frame": frame.path.stem,
        "prediction": prediction,
        "reference": frame.caption,
        "rouge_l": score_captions([prediction], [frame.caption])["rouge_l"],
        "hallucinated": " ".join(
            sorted(dataset.instruments.named_in(prediction) - dataset.shown(frame))
        ),
    }
