"""How many epochs trocar's search needs on LCBench to match the better of two baselines.

A surrogate model predicts the curves, so nothing is trained. docs/benchmarks.md gives the method.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
from search_replay import continuous
from search_replay.lcbench import PARAMS, Curves, Surrogate, Variant, count_ends
from search_replay.replay import EPOCHS
from search_replay.summary import Summary, final_regret

from trocar.search.samplers.gaussian_process import one_thread
from trocar.search.scores import Floats

Search = Callable[[Curves, int, int], None]

TASKS = {"tuning": range(1, 36, 4), "held-out": range(3, 36, 4)}
VARIANTS = {
    "ordinary": Variant(),
    "noisy": Variant(noise=0.1),
    "delayed-1": Variant(delay=1),
    "delayed-4": Variant(delay=4),
    "unfolded": Variant(folded=False),
}
PROMOTING, STOCK, TROCAR, CQR = "Random + pause-and-promote", "Stock: TPE + ASHA", "trocar", "CQR"
CORNERS = "Random corners"
_STYLES = {
    PROMOTING: ("#555555", "-"),
    STOCK: ("#D55E00", "-"),
    TROCAR: ("#0072B2", "-"),
    CQR: ("#CC79A7", "--"),
    CORNERS: ("#009E73", "--"),
}


@one_thread()
def measure(
    search: Search, tasks: list[Surrogate], variant: str, seeds: int, keep: Path | None = None
) -> Floats:
    """Regrets as [tasks, seeds, epochs]. Runs are stored in the folder `keep`, and read from it."""

    def run(task: Surrogate, seed: int) -> Floats:
        path = keep and keep / f"{search.__name__} {VARIANTS[variant]} {task.code} {seed}.npy"
        if path and path.exists():
            return np.asarray(np.load(path))
        curves = Curves(task, VARIANTS[variant], seed)
        search(curves, 1000 * task.code + seed, EPOCHS)
        regrets = np.pad(curves.regret(), (0, EPOCHS - len(curves.regret())), mode="edge")
        if path:
            np.save(path, regrets)
        return regrets

    return np.array([[run(task, seed) for seed in range(seeds)] for task in tasks])


def compare_small(tasks: list[Surrogate], seeds: int) -> None:
    """Print the final regret of whole sweeps of few trials, with `gp` and with random draws."""
    for trials in (12, 30):
        for sampler in ("random", "gp"):
            search = partial(continuous.trocar, sampler=sampler, trials=trials)
            regrets = measure(search, tasks, "ordinary", seeds)
            click.echo(f"{trials} trials, {sampler}: {final_regret(regrets, np.mean)}")


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--tasks", "split", type=click.Choice(list(TASKS)), default="held-out")
@click.option("--variant", "variants", type=click.Choice(list(VARIANTS)), multiple=True)
@click.option("--seeds", type=click.IntRange(1), default=8, show_default=True)
@click.option("--stock-seeds", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--cqr-seeds", type=click.IntRange(0), default=0, help="Needs Syne Tune, and is slow."
)
@click.option("--small", is_flag=True, help="Compare sweeps of 12 and 30 trials instead.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Of the first variant."
)
@click.option(
    "--keep",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Holds the baselines' runs, for next time.",
)
def main(
    model: Path,
    split: str,
    variants: tuple[str, ...],
    seeds: int,
    stock_seeds: int,
    cqr_seeds: int,
    small: bool,
    plot: Path | None,
    keep: Path | None,
) -> None:
    tasks = [Surrogate(model, code) for code in TASKS[split]]
    if small:
        compare_small(tasks, seeds)
        return
    for index, variant in enumerate(variants or VARIANTS):
        regrets = {
            PROMOTING: measure(continuous.pause_and_promote, tasks, variant, 2 * seeds, keep),
            STOCK: measure(continuous.stock, tasks, variant, stock_seeds, keep),
        }
        better = min(regrets, key=lambda name: regrets[name][:, :, -1].mean())
        if cqr_seeds and variant == "ordinary":
            regrets[CQR] = measure(continuous.cqr, tasks, variant, cqr_seeds, keep)
        if variant == "unfolded":
            regrets[CORNERS] = measure(continuous.corners, tasks, variant, 2 * seeds, keep)
            ends = sum(count_ends(task.best_point) for task in tasks)
            click.echo(f"\n{ends} of {len(tasks) * len(PARAMS)} best values lie at a range's end.")
        regrets[TROCAR] = measure(continuous.trocar, tasks, variant, seeds)
        summary = Summary(regrets, [], np.mean)
        click.echo(f"\n{variant}\n{summary.table(better)}")
        if plot and not index:
            summary.plot(plot, better, _STYLES)


if __name__ == "__main__":
    main()
