"""Scoring an export on a split."""

import math
from pathlib import Path
from typing import Any

import torch

from trocar_trainables.common.images import read_frame
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context, Evaluation, Row, Split
from trocar_trainables.reports.captioner.training import Example
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.settings import DOMAINS, Frame, list_digests
from trocar_trainables.reports.inference.loading import load_captioning_predictor
from trocar_trainables.reports.metrics.captions import score_captions
from trocar_trainables.reports.metrics.meteor import wants_meteor
from trocar_trainables.reports.metrics.validation import Outcome, run_captioner, score_outcomes

_HIGHEST = {"cider": 10, "loss": math.inf, "brier": 2}
"""Every other metric is at most 1."""


def _frame_row(outcome: Outcome) -> Row:
    frame = outcome.frame
    return {
        "video": frame.sequence,
        "frame": frame.path.stem,
        "prediction": outcome.prediction,
        "reference": frame.caption,
        "rouge_l": score_captions([outcome.prediction], [frame.caption])["rouge_l"],
    }


def precomputed_regions(predictor: Any, path: Path) -> torch.Tensor:
    features = read_features(path)
    if features.shape[1] != predictor.sizes.features:
        raise InputError(
            f"{path}: {features.shape[1]} features for each region, where the model takes "
            f"{predictor.sizes.features}. Use the extractor whose features it was trained on."
        )
    return torch.from_numpy(features).to(predictor.device)


def evaluate_export(export: Path, context: Context, split: Split) -> Evaluation | None:
    dataset = read_dataset(context.data, context.cache, context.heartbeat).in_fold(context.fold)
    scored = [frame for frame in dataset.select(split) if frame.sequence not in context.left_out]
    if not scored:
        return None
    predictor = load_captioning_predictor(export)
    predictor.move_to(context.device)
    if dataset.precomputed != (predictor.encoder is None):
        wanted = "frames" if dataset.precomputed else "precomputed"
        raise InputError(f"this model needs data in the {wanted} format, as it was trained on.")

    def example(frame: Frame) -> Example:
        context.heartbeat()
        if dataset.precomputed:
            return Example(frame, precomputed_regions(predictor, frame.path))
        return Example(frame, predictor.embed(read_frame(frame.path), frame.boxes))

    by_video: dict[str, dict[str, float]] = {}
    by_frame: list[Row] = []
    bounds: dict[str, tuple[float, float]] = {}
    evaluation = Evaluation({}, bounds=bounds, by_video=by_video, by_frame=by_frame)
    meteor = wants_meteor(context)
    for domain in DOMAINS:
        if not (frames := [frame for frame in scored if frame.domain == domain]):
            continue
        outcomes = run_captioner(predictor.generator, list(map(example, frames)), context.heartbeat)
        commonest = dataset.commonest_caption(domain)
        without = {}
        for sequence in dict.fromkeys(frame.sequence for frame in frames):
            rest = [outcome for outcome in outcomes if outcome.frame.sequence != sequence]
            without[sequence] = score_outcomes(rest, commonest, meteor) if rest else {}
            own = [outcome for outcome in outcomes if outcome.frame.sequence == sequence]
            alone = score_outcomes(own, commonest, meteor)
            by_video[sequence] = {f"{split}/{domain}/{key}": alone[key] for key in alone}
            by_frame += map(_frame_row, own)
            evaluation.frames[sequence] = list_digests(f for f in frames if f.sequence == sequence)
        for name, value in score_outcomes(outcomes, commonest, meteor).items():
            metric = f"{split}/{domain}/{name}"
            evaluation.metrics[metric] = value
            bounds[metric] = (0, _HIGHEST.get(name.removesuffix("/floor"), 1))
            # Without a domain's only sequence there is nothing to score.
            evaluation.without_video[metric] = {
                sequence: scores.get(name, math.nan) for sequence, scores in without.items()
            }
    return evaluation
