"""Choosing a sequence's captions together, so that they change when the surgery does.

This is a hidden Markov model whose states are captions. The captioner says how likely a caption is
for a frame, and the training captions say how likely one is to last from frame to frame.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor

from trocar_trainables.progress import progress
from trocar_trainables.reports.data.dataset import Frame, by_sequence
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.portable.vocabulary import PAD, tokenize

_BATCH = 512
_REACH = 8
"""A frame may take the caption of any of this many frames before and after it."""
_DURATIONS = np.geomspace(0.01, 3600, 200)
"""Those that `Persistence.learn` tries, in seconds."""


@dataclass(frozen=True)
class Persistence:
    """A caption lasts for a random time, and the next is drawn from equally likely ones."""

    seconds: float
    """The mean time."""
    captions: float
    """How many the next is drawn from."""
    weight: float
    """Of this model's log-probabilities against the captioner's. 0 is frame by frame."""

    @staticmethod
    def learn(frames: Sequence[Frame], weight: float) -> "Persistence":
        """The time under which these frames' captions are likeliest."""
        words = [tuple(tokenize(frame.caption)) for frame in frames]
        captions = max(len(words) ** 2 / sum(n**2 for n in Counter(words).values()), 2)
        steps = Counter(
            (frames[b].seconds - frames[a].seconds, words[a] == words[b])
            for rows in by_sequence(frames).values()
            for a, b in pairwise(rows)
        )
        likelihoods = np.zeros(len(_DURATIONS))
        for (gap, is_same), count in steps.items():
            lasts = np.exp(-max(gap, 1e-3) / _DURATIONS)
            likelihoods += count * np.log(lasts * is_same + (1 - lasts) / captions)
        return Persistence(float(_DURATIONS[likelihoods.argmax()]), captions, weight)

    def cost_of_change(self, gap: float) -> float:
        """How much likelier it is to keep a caption over `gap` seconds than to take a given other.

        It is a weighted logarithm, and so 0 across a long gap.
        """
        lasts = math.exp(-max(gap, 1e-3) / self.seconds)
        return self.weight * math.log1p(self.captions * lasts / (1 - lasts))


@dataclass(frozen=True)
class Description:
    caption: str
    confidence: float
    """The geometric mean of its tokens' probabilities, given this frame alone."""
    alone: str
    """The caption that the frame gets without its neighbours."""


def describe_sequence(
    generator: CaptionGenerator,
    regions: Sequence[Tensor],
    seconds: Sequence[float],
    persistence: Persistence,
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Description]:
    """Describe frames, which are given by their regions and their times, in order."""
    own: list[tuple[str, float]] = []
    for start in progress(range(0, len(regions), _BATCH), "Captioning batches"):
        own += generator.describe(regions[start : start + _BATCH])
        heartbeat()
    if not (persistence.weight and own):
        return [Description(caption, confidence, caption) for caption, confidence in own]

    offers = [
        (row, caption)
        for row in range(len(own))
        for caption in dict.fromkeys(c for c, _ in own[max(row - _REACH, 0) : row + _REACH + 1])
    ]
    totals: list[dict[str, float]] = [{} for _ in own]
    confidences = {}
    for start in range(0, len(offers), _BATCH):
        batch = offers[start : start + _BATCH]
        logits, words = generator.follow([regions[row] for row, _ in batch], [c for _, c in batch])
        is_real = words != PAD
        sums = (logits.log_softmax(-1).gather(2, words[..., None])[..., 0] * is_real).sum(1)
        means = (sums / is_real.sum(1)).exp()
        for (row, caption), total, mean in zip(batch, sums.tolist(), means.tolist(), strict=True):
            totals[row][caption], confidences[row, caption] = total, mean
        heartbeat()
    costs = [persistence.cost_of_change(after - before) for before, after in pairwise(seconds)]
    return [
        Description(caption, confidences[row, caption], own[row][0])
        for row, caption in enumerate(likeliest_path(totals, costs))
    ]


def likeliest_path(scores: Sequence[dict[str, float]], costs: Sequence[float]) -> list[str]:
    """Viterbi: one of each frame's options, with the highest sum of scores less costs of change."""
    best, origins = scores[0], []
    for options, cost in zip(scores[1:], costs, strict=True):
        leader = max(best, key=best.__getitem__)
        changed = best[leader] - cost
        origins.append({c: c if best.get(c, -math.inf) >= changed else leader for c in options})
        best = {c: score + max(best.get(c, -math.inf), changed) for c, score in options.items()}
    path = [max(best, key=best.__getitem__)]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return path[::-1]
