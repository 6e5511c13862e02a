"""How many epochs trocar's search needs to match stock Ray Tune with Optuna.

It replays recorded learning curves, so nothing is trained. docs/benchmarks.md gives the method.
"""

import json
import random
from collections.abc import Callable
from functools import cache
from pathlib import Path

import click
import numpy as np
from search_replay.product import Trocar, reversed_scores
from search_replay.replay import Strategy, replay
from search_replay.stock import Gp, Optuna, PauseAndPromote, RandomSearch, Tpe
from search_replay.summary import Summary, curve, speedup
from search_replay.tasks import Task

from trocar.search.samplers.gaussian_process import one_thread
from trocar.search.scores import Floats
from trocar.store.record import Record
from trocar_spaces.tree import Choices

RANDOM, ASHA, GP = "Random", "Random + ASHA", "Optuna's GP + ASHA"
PROMOTING = "Random + pause-and-promote"
STOCK, FIVE = "Stock: TPE + ASHA", "Stock from the best five"
COLD, WARM, MISLED = "trocar, cold", "trocar, warm", "trocar, warm from reversed scores"

_STYLES = {
    RANDOM: ("#999999", ":"),
    ASHA: ("#999999", "--"),
    PROMOTING: ("#555555", "-"),
    GP: ("#CC79A7", "--"),
    STOCK: ("#D55E00", "-"),
    FIVE: ("#E69F00", "--"),
    COLD: ("#0072B2", "-"),
    WARM: ("#009E73", "-"),
    MISLED: ("#56B4E9", "--"),
}
_SWEEPS = 3
"""Made of each earlier task, for the seeds to share."""
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

Start = Callable[[Task, int], Strategy]


def strategies(earlier: list[Task]) -> dict[str, Start]:
    @cache
    def sweep(task: Task, seed: int) -> Record:
        # With a seed of its own, lest it start from the same rows as the sweep that it informs.
        search = Trocar(task, seed + 1000)
        replay(task, search, whole=True)
        return search.record

    def before(task: Task, seed: int) -> Record:
        family = [other for other in earlier if other.family == task.family]
        return sweep(random.Random(f"{task.name} {seed}").choice(family), seed % _SWEEPS)

    def best_five(record: Record) -> list[Choices]:
        trained = [trial for trial in record.trials if trial.history]
        return [trial.choices for trial in sorted(trained, key=lambda t: -t.value(record.goal))[:5]]

    return {
        RANDOM: lambda task, seed: RandomSearch(task, seed, stopping=False),
        ASHA: lambda task, seed: RandomSearch(task, seed, stopping=True),
        PROMOTING: lambda task, seed: PauseAndPromote(
            np.random.default_rng(seed).permutation(len(task.rows)).tolist()
        ),
        GP: lambda task, seed: Optuna(task, seed, Gp),
        STOCK: lambda task, seed: Optuna(task, seed, Tpe),
        FIVE: lambda task, seed: Optuna(task, seed, Tpe, best_five(before(task, seed))),
        COLD: Trocar,
        WARM: lambda task, seed: Trocar(task, seed, [before(task, seed)]),
        MISLED: lambda task, seed: Trocar(task, seed, [reversed_scores(before(task, seed))]),
    }


@one_thread()
def measure(name: str, start: Start, tasks: list[Task], seeds: int, keep: Path | None) -> Floats:
    """Regrets as [tasks, seeds, epochs]."""

    def run(task: Task, seed: int) -> Floats:
        if not keep or name not in (RANDOM, ASHA, PROMOTING, GP, STOCK):
            return replay(task, start(task, seed))
        path = keep / f"{name} {task.name} {seed}.npy"
        if not path.exists():
            np.save(path, replay(task, start(task, seed)))
        return np.asarray(np.load(path))

    click.echo(f"Replaying {name}", err=True)
    return np.array([[run(task, seed) for seed in range(seeds)] for task in tasks])


def read_tasks(context: click.Context, option: click.Parameter, folder: Path) -> list[Task]:
    if found := [Task.read(path) for path in sorted(folder.glob("*.parquet"))]:
        return found
    raise click.BadParameter(f"{folder} holds no .parquet table.")


@click.command(help=__doc__)
@click.option("--tasks", type=_FOLDER, required=True, callback=read_tasks, help="Tables to search.")
@click.option(
    "--earlier", type=_FOLDER, required=True, callback=read_tasks, help="Tables to warm-start from."
)
@click.option("--json", "as_json", is_flag=True, help="Print only the two speed-ups.")
@click.option("--brief", is_flag=True, help="Run only trocar and the two main baselines.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="A picture to write.")
@click.option("--seeds", type=click.IntRange(1), default=16, show_default=True)
@click.option(
    "--gp-seeds", type=click.IntRange(0), default=3, show_default=True, help="For Optuna's slow GP."
)
@click.option("--keep", type=_FOLDER, help="Holds the runs that use no trocar code, for next time.")
def main(
    tasks: list[Task],
    earlier: list[Task],
    as_json: bool,
    brief: bool,
    plot: Path | None,
    seeds: int,
    gp_seeds: int,
    keep: Path | None,
) -> None:
    if missing := {task.family for task in tasks} - {task.family for task in earlier}:
        raise click.UsageError(f"--earlier holds no table named {min(missing)}_*.")
    starts = strategies(earlier)
    names = [PROMOTING, STOCK, COLD, WARM] if brief or (as_json and not plot) else list(starts)
    regrets = {
        name: measure(name, starts[name], tasks, runs, keep)
        for name in names
        if (runs := gp_seeds if name == GP else seeds)
    }
    summary = Summary(regrets, [task.family for task in tasks])
    if plot:
        summary.plot(plot, STOCK, _STYLES)
    stock = curve(regrets[STOCK])
    speedups = {
        "cold_speedup": speedup(curve(regrets[COLD]), stock),
        "warm_speedup": speedup(curve(regrets[WARM]), stock),
    }
    if as_json:
        click.echo(json.dumps(speedups))
    else:
        click.echo(summary.table(STOCK))
        if FIVE in regrets:
            click.echo(f"\nWarm, against stock from the best five: {summary.speedup(WARM, FIVE)}")


if __name__ == "__main__":
    main()
