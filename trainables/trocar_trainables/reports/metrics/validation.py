"""Scoring a captioner on one domain's frames: its words, and whether they are true."""

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trocar_trainables.reports.data.dataset import Dataset, Frame, by_sequence
from trocar_trainables.reports.data.settings import DOMAINS
from trocar_trainables.reports.data.timing import find_spans
from trocar_trainables.reports.metrics.calibration import (
    CALIBRATION_SCORES,
    Calibration,
    Floats,
    score_calibration,
)
from trocar_trainables.reports.metrics.captions import (
    CAPTION_SCORES,
    official_meteor,
    score_captions,
)
from trocar_trainables.reports.neighbours import (
    Description,
    Persistence,
    describe_sequence,
)
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.portable.vocabulary import PAD, tokenize

FACT_SCORES = {
    "instrument_f1": "max",
    "instrument_precision": "max",
    "instrument_recall": "max",
    "hallucination": "min",
    "triplet_f1": "max",
}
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
class Outcome:
    frame: Frame
    said: Description
    log_probabilities: Floats
    """Tokens × vocabulary, under teacher forcing."""
    tokens: NDArray[np.int64]


def run_captioner(
    generator: CaptionGenerator,
    frames: Sequence[Frame],
    regions: Sequence[Tensor],
    persistence: Persistence,
    heartbeat: Callable[[], None],
) -> list[Outcome]:
    """Each frame has its regions × features. The outcomes are by sequence, in order of time."""
    outcomes = []
    for rows in by_sequence(frames).values():
        own, seen = [frames[row] for row in rows], [regions[row] for row in rows]
        seconds = [frame.seconds for frame in own]
        said = describe_sequence(generator, seen, seconds, persistence, heartbeat)
        for start in range(0, len(rows), _BATCH):
            batch = slice(start, start + _BATCH)
            logits, words = generator.follow(seen[batch], [frame.caption for frame in own[batch]])
            columns = said[batch], logits.double().log_softmax(-1).numpy(), words.numpy()
            for frame, description, scores, tokens in zip(own[batch], *columns, strict=True):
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

    def is_right(frame: Frame, caption: str) -> bool:
        if dataset.instruments.names:
            return dataset.instruments.named_in(caption) == dataset.shown(frame)
        return tokenize(caption) == tokenize(frame.caption)

    rights = [is_right(each.frame, each.said.caption) for each in outcomes]
    return Calibration.fit([each.said.confidence for each in outcomes], rights)


def _count_spans(captions: Sequence[str], frames: Sequence[Frame]) -> int:
    words, seconds = [tuple(tokenize(c)) for c in captions], [frame.seconds for frame in frames]
    return sum(
        len(find_spans([words[row] for row in rows], [seconds[row] for row in rows]))
        for rows in by_sequence(frames).values()
    )


def score_facts(
    predictions: Sequence[str], frames: Sequence[Frame], dataset: Dataset
) -> dict[str, float]:
    """Whether the instruments and actions that captions name are those of the annotations.

    The scores are pooled over the frames, and followed by the F1 of each instrument that they show.
    It is empty if the data names no instruments, and has `triplet_f1` only if it has triplets.
    """
    instruments = dataset.instruments
    if not instruments.names:
        return {}
    pairs = list(
        zip(map(instruments.named_in, predictions), map(dataset.shown, frames), strict=True)
    )
    names = ("instrument_f1", "instrument_precision", "instrument_recall")
    scores = dict(zip(names, _f1(pairs), strict=True))
    scores["hallucination"] = sum(not said <= shown for said, shown in pairs) / len(pairs)
    if dataset.has_triplets:
        both = zip(predictions, (frame.caption for frame in frames), strict=True)
        scores["triplet_f1"] = _f1([tuple(map(instruments.triplets, pair)) for pair in both])[0]
    for name in sorted(set().union(*(shown for _, shown in pairs))):
        scores[f"f1/{name}"] = _f1([(a & {name}, b & {name}) for a, b in pairs])[0]
    return scores


def _f1(pairs: Sequence[Sequence[Set[Hashable]]]) -> tuple[float, float, float]:
    """F1, precision and recall, from each frame's said and true facts. 0 / 0 counts as 0."""
    right = sum(len(said & true) for said, true in pairs)
    claims, truths = (sum(len(pair[side]) for pair in pairs) for side in (0, 1))
    return 2 * right / max(claims + truths, 1), right / max(claims, 1), right / max(truths, 1)
