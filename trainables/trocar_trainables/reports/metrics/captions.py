"""Caption metrics as the COCO caption toolkit defines them, for one reference per frame.

Only the official METEOR 1.5 comes from that toolkit, and it runs in Java.
"""

import functools
import importlib.util
import math
import shutil
from collections import Counter
from collections.abc import Sequence
from typing import Any

import snowballstemmer

from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.portable.vocabulary import tokenize

CAPTION_SCORES = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider", "meteor_stem")

Words = tuple[str, ...]
Pairs = Counter[tuple[Words, Words]]
"""How often each (prediction, reference) occurs. Surgical captions repeat a great deal."""

_ORDERS = range(1, 5)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6
# METEOR 1.5's parameters for English.
_ALPHA, _BETA, _GAMMA, _STEM_WEIGHT = 0.85, 0.2, 0.6, 0.6


def score_captions(predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Corpus BLEU-1 to 4, mean ROUGE-L, CIDEr-D and `meteor_stem`."""
    if not references or len(predictions) != len(references):
        raise ValueError(
            f"give one prediction for each reference, and at least one: "
            f"got {len(predictions)} and {len(references)}"
        )
    pairs = Counter(
        (tuple(tokenize(prediction)), tuple(tokenize(reference)))
        for prediction, reference in zip(predictions, references, strict=True)
    )
    rouge = sum(count * _rouge_l(*pair) for pair, count in pairs.items()) / pairs.total()
    scores = (*_bleu(pairs), rouge, _cider(pairs), _meteor_stem(pairs))
    return dict(zip(CAPTION_SCORES, scores, strict=True))


@functools.lru_cache(maxsize=20_000)
def _ngrams(words: Words, order: int) -> Counter[Words]:
    return Counter(words[i : i + order] for i in range(len(words) - order + 1))


def _bleu(pairs: Pairs) -> list[float]:
    said = sum(count * len(prediction) for (prediction, _), count in pairs.items())
    wanted = sum(count * len(reference) for (_, reference), count in pairs.items())
    brevity = math.exp(min(0, 1 - wanted / max(said, 1)))
    scores, product = [], 1.0
    for order in _ORDERS:
        right = guessed = 0
        for (prediction, reference), count in pairs.items():
            right += count * (_ngrams(prediction, order) & _ngrams(reference, order)).total()
            guessed += count * _ngrams(prediction, order).total()
        product *= right / max(guessed, 1)
        scores.append(brevity * product ** (1 / order))
    return scores


def _rouge_l(prediction: Words, reference: Words) -> float:
    common = [0] * (len(reference) + 1)  # one row of the longest-common-subsequence table
    for word in prediction:
        above = common.copy()
        for j, wanted in enumerate(reference):
            common[j + 1] = above[j] + 1 if word == wanted else max(above[j + 1], common[j])
    if not common[-1]:
        return 0.0
    return (1 + _ROUGE_BETA**2) * common[-1] / (len(prediction) + _ROUGE_BETA**2 * len(reference))


def _cider(pairs: Pairs) -> float:
    frames, total = pairs.total(), 0.0
    for order in _ORDERS:
        seen_in: Counter[Words] = Counter()
        for (_, reference), count in pairs.items():
            seen_in.update(dict.fromkeys(_ngrams(reference, order), count))
        for (prediction, reference), count in pairs.items():
            said, wanted = (
                {g: n * math.log(frames / max(seen_in[g], 1)) for g, n in _ngrams(w, order).items()}
                for w in (prediction, reference)
            )
            overlap = sum(min(said[g], wanted[g]) * wanted[g] for g in said if g in wanted)
            if overlap:
                cosine = overlap / math.hypot(*said.values()) / math.hypot(*wanted.values())
                gap = len(prediction) - len(reference)
                total += count * cosine * math.exp(-(gap**2) / (2 * _CIDER_SIGMA**2))
    return 10 * total / len(_ORDERS) / frames


@functools.lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    return str(snowballstemmer.stemmer("english").stemWord(word))


@functools.lru_cache(maxsize=20_000)
def _align(prediction: Words, reference: Words) -> tuple[int, float, int]:
    """Matched words, their weight and their chunks, taking the longest common run first."""
    said: list[str | None] = [_stem(word) for word in prediction]
    wanted: list[str | None] = [_stem(word) for word in reference]
    matches, weight, chunks = 0, 0.0, 0
    while True:
        runs: dict[tuple[int, int], tuple[int, float]] = {}  # by the places at which they end
        for i, stem in enumerate(said):
            for j, other in enumerate(wanted):
                if stem is not None and stem == other:
                    length, worth = runs.get((i - 1, j - 1), (0, 0.0))
                    gain = 1 if prediction[i] == reference[j] else _STEM_WEIGHT
                    runs[i, j] = length + 1, worth + gain
        if not runs:
            # METEOR does not count the one chunk of a caption that matches as a whole.
            whole = chunks == 1 and matches == len(prediction) == len(reference)
            return matches, weight, 0 if whole else chunks
        (i, j), (length, worth) = max(runs.items(), key=lambda run: run[1])
        said[i + 1 - length : i + 1] = wanted[j + 1 - length : j + 1] = [None] * length
        matches, weight, chunks = matches + length, weight + worth, chunks + 1


def _meteor_stem(pairs: Pairs) -> float:
    """METEOR's formula on exact and stem matches, with no synonyms, paraphrases or stop list."""
    rows = [
        [count * value for value in (*_align(*pair), *map(len, pair))]
        for pair, count in pairs.items()
    ]
    matches, weight, chunks, said, wanted = map(sum, zip(*rows, strict=True))
    if not matches:
        return 0.0
    mean = weight / (_ALPHA * wanted + (1 - _ALPHA) * said)
    return float(mean * (1 - _GAMMA * (chunks / matches) ** _BETA))


def wants_meteor(context: Context) -> bool:
    named = any(name.endswith("/meteor") for name in context.required_metrics)
    return named or bool(context.data.official_meteor)


def require_meteor() -> None:
    if not (importlib.util.find_spec("pycocoevalcap") and shutil.which("java")):
        raise InputError(
            "the official METEOR needs `java` on the PATH and `pip install pycocoevalcap`. "
            "Install them, or use meteor_stem and leave data.official_meteor off."
        )


@functools.cache
def _scorer() -> Any:
    """One Java process for the worker's life, since it takes seconds to load its tables."""
    require_meteor()
    return importlib.import_module("pycocoevalcap.meteor.meteor").Meteor()


def official_meteor(predictions: Sequence[str], references: Sequence[str]) -> float:
    said, wanted = (
        {i: [" ".join(tokenize(caption))] for i, caption in enumerate(captions)}
        for captions in (predictions, references)
    )
    return float(_scorer().compute_score(wanted, said)[0])
