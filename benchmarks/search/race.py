"""Runs the peers on the held-out tasks, and stores their regrets in `peers.csv`.

Run from the repository's root as `python -m benchmarks.search.race`, with Syne Tune installed. It
adds the runs that the table lacks, so it can be interrupted. A run of a model-based peer takes
minutes, so it goes only as far as the largest reported budget at which that peer may be the best.
"""

import csv
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import click
import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from benchmarks.search.peers import KINDS
from benchmarks.search.replay import REPORTED, RUNS, replay
from benchmarks.search.tasks import HELD_OUT, REFERENCE, load
from trocar.search.scores import Floats

TABLE = Path(__file__).with_name("peers.csv")
BUDGETS = np.array([2, 3, 5, 7, 10, 15, 20, 30, 40, 60, 80])
_FEWEST_RUNS = 6


def stored(family: str) -> dict[str, Floats]:
    """Each peer's runs, as [RUNS, 1 + BUDGETS]: the seconds taken, and the regrets or NaN."""
    runs = defaultdict[str, Floats](lambda: np.full((RUNS, 1 + len(BUDGETS)), np.nan))
    with TABLE.open() as file:
        for name, peer, run, *numbers in csv.reader(file):
            if name == family:
                runs[peer][int(run), : len(numbers)] = numbers
    return dict(runs)


def regrets(peers: Mapping[str, Floats], budget: int) -> dict[str, Floats]:
    """Of the runs that went that far. They are each peer's first, so they can be paired."""
    found = {name: runs[:, 1 + BUDGETS.searchsorted(budget)] for name, runs in peers.items()}
    return {name: runs[~np.isnan(runs)] for name, runs in found.items()}


def is_behind(runs: Floats, others: Mapping[str, Floats]) -> bool:
    """Whether another peer leads by a standard error, in the runs that both have."""
    gaps = (runs[: len(other)] - other[: len(runs)] for other in others.values())
    return any(
        gap.mean() > gap.std(ddof=1) / np.sqrt(len(gap)) for gap in gaps if len(gap) >= _FEWEST_RUNS
    )


def _due(family: str, epochs: int) -> Iterator[tuple[float, str, str, int, int, int]]:
    """The runs that peers need next: its time so far, the family, kind, grace, run and budget."""
    known = stored(family)
    for kind, (_, graces) in KINDS.items():
        # The grace periods are for 27 epochs or more, and shrink with shorter trainings.
        for grace in {max(1, grace * min(epochs, 27) // 27) for grace in graces}:
            for budget in reversed(REPORTED):
                others, name = regrets(known, budget), f"{kind}-{grace}"
                runs = others.get(name, np.zeros(0))
                if len(runs) < RUNS and not is_behind(runs, others):
                    spent = np.nansum(known[name][:, 0]) if name in known else 0
                    yield spent, family, kind, grace, len(runs), budget
                    break


@click.command(help=__doc__)
@REFERENCE
@click.option("--family", "families", type=click.Choice(list(HELD_OUT)), multiple=True)
def main(reference: Path, families: tuple[str, ...]) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    if not TABLE.exists():
        TABLE.write_text(",".join(["family", "peer", "run", "seconds", *map(str, BUDGETS)]) + "\n")
    epochs = {
        each: load(reference, each, HELD_OUT[each][0]).epochs for each in families or HELD_OUT
    }
    while due := [each for family in epochs for each in _due(family, epochs[family])]:
        _, family, kind, grace, run, budget = min(due)
        task = load(reference, family, HELD_OUT[family][run % len(HELD_OUT[family])])
        assert task.reference  # Found before the clock starts.
        peer, began = KINDS[kind][0](task, run, grace), time.process_time()
        with threadpool_limits(1):
            found = replay(task, peer, run, BUDGETS[budget >= BUDGETS]).round(4)
        with TABLE.open("a") as file:
            seconds = round(time.process_time() - began, 1)
            print(family, f"{kind}-{grace}", run, seconds, *found, sep=",", file=file)


if __name__ == "__main__":
    main()
