"""Trains random configurations of `foundation-cpu` to full length, and records their curves.

Run from the repository's root as `python -m benchmarks.record_curves ENDOSCAPES_FOLDER`. It adds
the rows that the table lacks, so it can be interrupted. Delete the table to record it anew.
"""

import csv
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
import torch

from trocar.storage.home import Home
from trocar_spaces import load_space
from trocar_spaces.tree import dimensions, sample, to_params

TABLE = Path(__file__).with_name("endoscapes_curves.csv")
SPACE = "foundation-cpu"


def train(root: Path, number: int) -> dict[str, object]:
    """One row of the table. Its number seeds both the configuration and the training."""
    torch.set_num_threads(1)
    space = load_space(SPACE, {"data.root": str(root), "data.ignore": [7, 255]})
    choices = sample(space.tree, random.Random(number))
    recipe = space.recipe(to_params(space.tree, choices), number, Home.at(None).cache)
    pipeline = recipe.build("cpu")
    scores = [round(pipeline.step()["val/miou"], 5) for _ in range(space.budget.epochs)]
    return {"number": number, **choices, **{f"epoch_{i}": x for i, x in enumerate(scores, 1)}}


@click.command(help=__doc__)
@click.argument("root", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--rows", type=click.IntRange(1), default=60, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=2, show_default=True)
def main(root: Path, rows: int, workers: int) -> None:
    space = load_space(SPACE, {"data.root": str(root)})
    columns = ["number", *(dimension.name for dimension, _ in dimensions(space.tree))]
    columns += [f"epoch_{i}" for i in range(1, space.budget.epochs + 1)]
    if not TABLE.exists():
        TABLE.write_text(",".join(columns) + "\n")
    done = len(TABLE.read_text().splitlines()) - 1
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        for row in pool.map(partial(train, root), range(done, rows)):
            with TABLE.open("a", newline="") as file:
                csv.DictWriter(file, columns, lineterminator="\n").writerow(row)
            click.echo(f"Recorded row {row['number']}", err=True)


if __name__ == "__main__":
    main()
