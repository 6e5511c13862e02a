"""Trains every configuration of `endoscapes.yaml` to full length, and records its curve.

Run from the repository's root as `python -m benchmarks.search.record_table ENDOSCAPES_FOLDER`. It
adds the rows that the table lacks, so it can be interrupted. Delete the table to record it anew.
"""

import csv
import time
from pathlib import Path

import click
import torch

from trocar.storage.home import Home
from trocar_spaces import load_space
from trocar_spaces.tree import combinations, dimensions, to_params

SPACE = Path(__file__).with_name("endoscapes.yaml")


@click.command(help=__doc__)
@click.argument("root", type=click.Path(exists=True, file_okay=False, resolve_path=True))
def main(root: str) -> None:
    torch.set_num_threads(1)
    space, table = load_space(str(SPACE), {"data.root": root}), SPACE.with_suffix(".csv")
    epochs = [f"epoch_{i}" for i in range(1, space.budget.epochs + 1)]
    columns = [*(node.name for node, _ in dimensions(space.tree)), "seconds", *epochs]
    if not table.exists():
        table.write_text(",".join(columns) + "\n")
    done = len(table.read_text().splitlines()) - 1
    for choices in list(combinations(space.tree))[done:]:
        pipeline = space.recipe(to_params(space.tree, choices), 0, Home.at(None).cache).build("cpu")
        began = time.process_time()
        scores = {epoch: round(pipeline.step()["val/miou"], 4) for epoch in epochs}
        seconds = round((time.process_time() - began) / len(epochs), 2)
        with table.open("a", newline="") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writerow({**choices, "seconds": seconds, **scores})


if __name__ == "__main__":
    main()
