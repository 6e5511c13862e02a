"""Records with chosen scores, for what is derived from a record."""

import optuna

from trocar.storage.home import Home
from trocar.store.record import Record
from trocar_spaces import Space, load_space
from trocar_trainables.runtime.checkpoints import Epoch


def start_record(lab, *overrides):
    space = load_space(lab.file, overrides)
    folder = Home.at(lab.home).sweep(space.name)
    folder.notes.local("trials").mkdir(parents=True)
    return Record.create(folder.open_journal(), space)


def memory_record(params, epochs=1, **keys):
    """Of the toy pipeline, and without a home."""
    space = Space(
        name="toy",
        pipeline="tests.toy:Toy",
        params=params,
        budget={"epochs": epochs},
        **{"objective": "val/score"} | keys,
    )
    return Record.create(optuna.storages.InMemoryStorage(), space)


def add(record, choices, *scores, **keys):
    trial = record.add_trial(choices, len(scores), **keys)
    for number, score in enumerate(scores, 1):
        epoch = Epoch({"val/score": score, "val/cost": choices.get("x", 0)}, 10, 1e9 + number)
        record.add_epoch(trial, number, epoch, 10 * trial.number + number)
    return trial
