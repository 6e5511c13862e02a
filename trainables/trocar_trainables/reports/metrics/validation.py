"""Scoring a captioner on one domain's frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trocar_trainables.reports.data.dataset import Dataset, Frame, by_sequence
from trocar_trainables.reports.data.settings import DOMAINS
from trocar_trainables.reports.metrics.calibration import (
    CALIBRATION_SCORES,
    Floats,
    score_calibration,
)
from trocar_trainables.reports.metrics.captions import CAPTION_SCORES, score_captions
from trocar_trainables.reports.metrics.facts import FACT_SCORES, score_facts
from trocar_trainables.reports.metrics.meteor import official_meteor
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.portable.vocabulary import PAD, tokenize
from trocar_trainables.reports.sequences.confidence import Calibration
from trocar_trainables.reports.sequences.neighbours import (
    Description,
    Persistence,
    describe_sequence,
)
from trocar_trainables.reports.sequences.spans import find_spans

ALWAYS_SCORED = dict.fromkeys((*CAPTION_SCORES, "meteor"), "max") | dict.fromkeys(
    (*CALIBRATION_SCORES, "loss", "span_ratio"), "min"
)
METRICS = {
    f"val/{domain}/{name}": direction
    for domain in DOMAINS[::-1]
    for name, direction in (ALWAYS_SCORED | FACT_SCORES | {"f1/*": "max"}).items()
}

_BATCH = 512


@dataclass(frozen=True)
class Example:
    frame: Frame
    regions: Tensor
    """Regions × features."""


@dataclass(frozen=True)
class Outcome:
    frame: Frame
    said: Description
    log_probabilities: Floats
    """Tokens × vocabulary, under teacher forcing."""
    tokens: NDArray[np.int64]


def run_captioner(
    generator: CaptionGenerator,
    examples: Sequence[Example],
    persistence: Persistence,
    heartbeat: Callable[[], None],
) -> list[Outcome]:
    """The outcomes, sequence by sequence and in order of time."""
    outcomes = []
    for rows in by_sequence(example.frame for example in examples).values():
        frames, regions = [examples[r].frame for r in rows], [examples[r].regions for r in rows]
        seconds = [frame.seconds for frame in frames]
        said = describe_sequence(generator, regions, seconds, persistence, heartbeat)
        for start in range(0, len(rows), _BATCH):
            batch = slice(start, start + _BATCH)
            logits, words = generator.follow(regions[batch], [f.caption for f in frames[batch]])
            columns = said[batch], logits.double().log_softmax(-1).numpy(), words.numpy()
            for frame, description, scores, tokens in zip(frames[batch], *columns, strict=True):
                real = tokens != PAD
                outcomes.append(Outcome(frame, description, scores[real], tokens[real]))
            heartbeat()
    return outcomes


def pool_tokens(outcomes: Sequence[Outcome]) -> tuple[Floats, NDArray[np.int64]]:
    """All tokens' log-probabilities and true ids."""
    return (
        np.concatenate([outcome.log_probabilities for outcome in outcomes]),
        np.concatenate([outcome.tokens for outcome in outcomes]),
    )


def score_outcomes(
    outcomes: Sequence[Outcome], dataset: Dataset, meteor: bool, with_neighbours: bool
) -> dict[str, float]:
    """Every metric of one domain, with what always saying its commonest caption would score."""
    frames = [outcome.frame for outcome in outcomes]
    references = [frame.caption for frame in frames]
    answers = {
        "": [outcome.said.caption for outcome in outcomes],
        "/floor": [dataset.commonest_caption(frames[0].domain)] * len(frames),
    }
    if with_neighbours:
        answers["/frame_by_frame"] = [outcome.said.alone for outcome in outcomes]
    scores: dict[str, float] = {}
    true_spans = _count_spans(references, frames)
    for suffix, said in answers.items():
        found = score_captions(said, references) | score_facts(said, frames, dataset)
        if meteor:
            found["meteor"] = official_meteor(said, references)
        if suffix != "/floor":
            found["span_ratio"] = _count_spans(said, frames) / true_spans
        # A single instrument's score stands only once.
        scores |= {name + suffix: x for name, x in found.items() if not (suffix and "/" in name)}
    log_probabilities, tokens = pool_tokens(outcomes)
    scores["loss"] = -float(log_probabilities[np.arange(len(tokens)), tokens].mean())
    return scores | score_calibration(np.exp(log_probabilities), tokens)


def calibrate(outcomes: Sequence[Outcome], dataset: Dataset) -> Calibration:
    """A caption is right if it names just the frame's instruments or, without any, is its own."""

    def is_right(outcome: Outcome) -> bool:
        if dataset.instruments.names:
            return dataset.instruments.named_in(outcome.said.caption) == dataset.shown(
                outcome.frame
            )
        return tokenize(outcome.said.caption) == tokenize(outcome.frame.caption)

    return Calibration.fit(
        [each.said.confidence for each in outcomes], list(map(is_right, outcomes))
    )


def _count_spans(captions: Sequence[str], frames: Sequence[Frame]) -> int:
    return sum(
        len(
            find_spans(
                [tuple(tokenize(captions[r])) for r in rows], [frames[r].seconds for r in rows]
            )
        )
        for rows in by_sequence(frames).values()
    )
