"""The phase after the search, which trains the finalists again: with fresh seeds, or on folds."""

from collections.abc import Collection, Iterator

from trocar.analysis.ranking import chosen_finalists
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.pipeline import Fold
from trocar_trainables.training.seeds import derive_seed


def next_repeat(record: Record, busy: Collection[int], finishing: int) -> Trial | None:
    """A repeat that has epochs to train and is not `busy`. A new one is added to the record.

    Each of the `finishing` trials, which are in their last leg, may yet displace one finalist. The
    other finalists need not wait for them.
    """
    if not record.space.confirm:
        return None
    known = {(trial.confirms, trial.setting): trial for trial in record.repeats}
    finalists = chosen_finalists(record)[: max(record.space.finalists - finishing, 0)]
    # All finalists get the same seeds or folds, so that their scores can be compared in pairs.
    for seed, fold in _settings(record):
        for finalist in finalists:
            repeat = known.get((finalist.number, (seed, tuple(fold["val"]) if fold else ())))
            if repeat is None:
                epochs = record.space.budget.epochs
                return record.add_trial(finalist.choices, epochs, seed, finalist.number, fold)
            if not (repeat.failure or repeat.number in busy) and repeat.epochs < repeat.target:
                return repeat
    return None


def _settings(record: Record) -> Iterator[tuple[int, Fold | None]]:
    assert record.space.confirm
    seed, splitting = record.space.search.seed, record.header.splitting
    for fold in splitting.folds:
        scored = set(fold)
        train = [video for video in splitting.videos if video not in scored]
        # The seed follows from the videos, so a fold that another `confirm.folds` shares is kept.
        yield derive_seed(seed, "fold", *fold) % 2**31, Fold(train=train, val=fold)
    for index in range(0 if splitting.folds else record.space.confirm.seeds):
        yield derive_seed(seed, "confirm", index) % 2**31, None
