"""Whether captions are true: the instruments and actions that they name, against the annotation."""

from collections.abc import Hashable, Sequence, Set

from trocar_trainables.reports.data.dataset import Dataset, Frame

FACT_SCORES = {
    "instrument_f1": "max",
    "instrument_precision": "max",
    "instrument_recall": "max",
    "hallucination": "min",
    "triplet_f1": "max",
}


def score_facts(
    predictions: Sequence[str], frames: Sequence[Frame], dataset: Dataset
) -> dict[str, float]:
    """Pooled over the frames, and then the F1 of each instrument that they show.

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
