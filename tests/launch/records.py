"""Records with chosen scores, for what is derived from a record."""

import math
import random

import optuna

from trocar.storage.home import Home
from trocar.store.record import Record
from trocar_spaces import Space, load_space
from trocar_spaces.tree import sample
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure


def start_record(lab, *overrides):
    space = load_space(lab.file, overrides)
    folder = Home.at(lab.home).sweep(space.name)
    folder.notes.local("trials").mkdir(parents=True)
    return Record.create(folder.open_journal(), space)


def large_record(lab, name, trials=2000):
    """A finished search with two objectives, long names and some failures."""
    shapes = [f"vit_{size}_patch14_reg4_dinov2.lvd142m" for size in ("small", "base", "large")]
    params = {"x": {"uniform": [0, 1]}, "shape": {"choice": shapes}, "ballast": {"int": [0, 999]}}
    changes = {"budget": {"trials": trials, "epochs": 9}, "objective": ["val/score", "val/cost"]}
    space, rng = load_space(lab.file, changes | {"name": name, "params": params}), random.Random(0)
    store = Home.at(lab.home).sweep(name)
    with store.driving(), store.take_journal() as journal:
        record = Record.create(journal, space)
        for number in range(trials):
            choices = sample(space.tree, rng) | ({} if number else {"x": 0.2})
            level = math.sin(2 * choices["x"]) + 0.1 * shapes.index(choices["shape"])
            epochs = 9 if number % 9 == 0 else 3 if number % 3 == 0 else 1
            scores = (level * (1 - 0.5**at) + rng.gauss(0, 0.02) for at in range(1, epochs + 1))
            trial = add(record, choices, *scores)
            if number % 100 == 50:
                record.set_failure(trial, Failure("error", "ValueError: <b>no good</b>"))
        record.update(baseline=0, finished=True)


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
