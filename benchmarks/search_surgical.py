"""Replays trocar's search and both baselines on real learning curves of `foundation-cpu`.

Run from the repository's root as `python -m benchmarks.search_surgical`. Nothing is trained.
"""

import csv
from dataclasses import replace
from typing import Any

import click
import numpy as np
import yaml

from benchmarks.record_curves import SPACE, TABLE
from benchmarks.search_replay.product import Trocar
from benchmarks.search_replay.replay import replay
from benchmarks.search_replay.stock import Optuna, PauseAndPromote, Tpe
from benchmarks.search_replay.summary import Summary
from benchmarks.search_replay.tasks import Task
from trocar.search.samplers.gaussian_process import one_thread
from trocar_spaces import load_space
from trocar_spaces.tree import Choice, dimensions

STOCK = "Stock: TPE + ASHA"
_FULL_TRAININGS = 12
"""The budget, as in the other search benchmarks, where it is 600 epochs."""


def read_tasks() -> tuple[Task, Task]:
    """The table in its own space, and in a flat one, since stock's replay knows no conditions.

    There a dimension that is not active is 0. The only such one is the repeat factor's threshold,
    and a threshold of 0 is uniform sampling.
    """
    space = load_space(SPACE, {"data.root": "."})
    length, flat = space.budget.epochs, dict[str, Any]()
    for each, conditions in dimensions(space.tree):
        if isinstance(each, Choice):
            flat[each.name] = {"choice": list(each.options)}
        else:
            bounds = [0 if conditions else each.low, each.high]
            flat[each.name] = {"loguniform" if each.log else "uniform": bounds}
    lines = list(csv.DictReader(TABLE.read_text().splitlines()))
    rows = [{name: yaml.safe_load(line[name]) for name in flat if line[name]} for line in lines]
    curves = [[float(line[f"epoch_{i}"]) for i in range(1, length + 1)] for line in lines]
    task = Task("endoscapes", rows, curves, space.params, length)
    return task, replace(task, rows=[dict.fromkeys(flat, 0) | row for row in rows], params=flat)


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=100, show_default=True)
@one_thread()
def main(seeds: int) -> None:
    task, flat = read_tasks()
    starts = {
        "Random + pause-and-promote": lambda seed: PauseAndPromote(
            np.random.default_rng(seed).permutation(len(task.rows)).tolist(), task.length
        ),
        STOCK: lambda seed: Optuna(flat, seed, Tpe),
        "trocar": lambda seed: Trocar(task, seed),
    }
    epochs = _FULL_TRAININGS * task.length
    regrets = {
        name: np.array([[replay(task, start(seed), epochs) for seed in range(seeds)]])
        for name, start in starts.items()
    }
    peaks = np.percentile(np.max(task.curves, axis=1), [0, 50, 100])
    click.echo("Best mIoU of the worst, median and best row: {:.4f}, {:.4f}, {:.4f}".format(*peaks))
    click.echo(Summary(regrets, [], np.mean).table(STOCK))


if __name__ == "__main__":
    main()
