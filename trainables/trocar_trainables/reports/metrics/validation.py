"""Scoring a captioner on one domain's frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.reports.captioner.training import Example
from trocar_trainables.reports.data.settings import Frame
from trocar_trainables.reports.metrics.calibration import Floats, score_calibration
from trocar_trainables.reports.metrics.captions import score_captions
from trocar_trainables.reports.metrics.meteor import official_meteor
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.portable.vocabulary import PAD

_BATCH = 512


@dataclass(frozen=True)
class Outcome:
    frame: Frame
    prediction: str
    log_probabilities: Floats
    """Tokens × vocabulary, under teacher forcing."""
    tokens: NDArray[np.int64]


def run_captioner(
    generator: CaptionGenerator, examples: Sequence[Example], heartbeat: Callable[[], None]
) -> list[Outcome]:
    outcomes = []
    for start in range(0, len(examples), _BATCH):
        batch = examples[start : start + _BATCH]
        regions = [example.regions for example in batch]
        logits, words = generator.follow(regions, [example.frame.caption for example in batch])
        rows = logits.double().log_softmax(-1).numpy(), words.numpy(), generator.describe(regions)
        for example, scores, tokens, (caption, _) in zip(batch, *rows, strict=True):
            real = tokens != PAD
            outcomes.append(Outcome(example.frame, caption, scores[real], tokens[real]))
        heartbeat()
    return outcomes


def pool_tokens(outcomes: Sequence[Outcome]) -> tuple[Floats, NDArray[np.int64]]:
    """All tokens' log-probabilities and true ids."""
    return (
        np.concatenate([outcome.log_probabilities for outcome in outcomes]),
        np.concatenate([outcome.tokens for outcome in outcomes]),
    )


def score_outcomes(outcomes: Sequence[Outcome], commonest: str, meteor: bool) -> dict[str, float]:
    """Every metric of a domain, with what always saying `commonest` would score."""
    references = [outcome.frame.caption for outcome in outcomes]
    predictions = [outcome.prediction for outcome in outcomes]
    scores: dict[str, float] = {}
    for suffix, said in (("", predictions), ("/floor", [commonest] * len(outcomes))):
        found = score_captions(said, references)
        if meteor:
            found["meteor"] = official_meteor(said, references)
        scores |= {name + suffix: value for name, value in found.items()}
    log_probabilities, tokens = pool_tokens(outcomes)
    scores["loss"] = -float(log_probabilities[np.arange(len(tokens)), tokens].mean())
    return scores | score_calibration(np.exp(log_probabilities), tokens)
