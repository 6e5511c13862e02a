"""How much sooner trocar's search reaches what the best of its peers ends with.

Run from the repository's root as `python -m benchmarks.search_efficiency`. Nothing is trained, and
the peers' results are stored. docs/benchmarks.md gives the method.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import click
import numpy as np

from benchmarks.search import figures, race
from benchmarks.search.replay import RUNS, replay
from benchmarks.search.tasks import HELD_OUT, REFERENCE, TUNING, Task, load
from trocar.search.scores import Floats
from trocar.search.simulation import SimulatedSweep
from trocar.store.record import Record

MODES = ["cold", "stop-only", "warm", "misled"]
_EARLIER_TRAININGS = 30


def _sweep(task: Task, seed: int, earlier: list[Record], pausing: bool = True) -> SimulatedSweep:
    space = {"params": task.params, "budget": {"epochs": task.epochs}, "search": {"seed": seed}}
    return SimulatedSweep(space, 10**6, earlier, pausing)


@cache
def _earlier(task: Task, seed: int, misleading: bool) -> Record:
    sweep = _sweep(task, RUNS + seed, [])
    replay(task.upside_down() if misleading else task, sweep, seed, np.array([_EARLIER_TRAININGS]))
    return sweep.record


def search(reference: Path, family: str, mode: str, trainings: int, run: int) -> Floats:
    """The regrets of one run. Its earlier sweep is of one of the tasks that were tuned on."""
    name, earlier = HELD_OUT[family][run % len(HELD_OUT[family])], []
    if mode in ("warm", "misled"):
        seed = run % max(len(HELD_OUT[family]), 6)
        other = load(reference, family, TUNING[family][seed % len(TUNING[family])], name)
        earlier = [_earlier(other, seed, mode == "misled")]
    task = load(reference, family, name)
    sweep = _sweep(task, run, earlier, mode != "stop-only")
    return replay(task, sweep, run, figures.BUDGETS[trainings >= figures.BUDGETS])


@click.command(help=__doc__)
@REFERENCE
@click.option("--family", "families", type=click.Choice(list(HELD_OUT)), multiple=True)
@click.option("--mode", type=click.Choice(MODES), default="cold", show_default=True)
@click.option("--trainings", type=click.Choice([10, 30, 80]), default=80, show_default=True)
@click.option("--runs", type=click.IntRange(2), default=RUNS, show_default=True)
@click.option("--processes", type=click.IntRange(1), default=2, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="A picture to write.")
def main(
    reference: Path,
    families: tuple[str, ...],
    mode: str,
    trainings: int,
    runs: int,
    processes: int,
    plot: Path | None,
) -> None:
    possible = TUNING if mode in ("warm", "misled") else HELD_OUT
    if lacking := set(families) - set(possible):
        raise click.UsageError(f"{min(lacking)} has no other task to start from.")
    compared = {}
    with ProcessPoolExecutor(processes) as pool:
        for family in families or possible:
            ours = pool.map(partial(search, reference, family, mode, trainings), range(runs))
            compared[family] = np.array(list(ours))
    matches = {name: figures.against_best(compared[name], race.stored(name)) for name in compared}
    click.echo(figures.table(matches))
    if "endoscapes" in compared:
        scale = load(reference, "endoscapes", "table").reference
        click.echo(f"\nA regret of 1 on endoscapes is {scale['best'] - scale['median']:.4f} mIoU.")
    if plot:
        figures.plot(compared, plot)


if __name__ == "__main__":
    main()
