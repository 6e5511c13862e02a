"""Whether a short training gains from starting at a champion, on Endoscapes' test videos.

Run from the repository's root as `python -m benchmarks.start_from_champion ENDOSCAPES_FOLDER`.
The champion trains on every second training video, and both short trainings on the others.
"""

import csv
import shutil
import tempfile
from pathlib import Path

import click

import trocar

_SPACE = """
name: study
pipeline: segmentation
data: {format: manifest, ignore: [7, 255]}
objective: val/miou
budget: {trials: 1, epochs: 6}
resources: {gpus: 0, cpus: 1}
params:
  backbone: convnext_atto.d2_in1k
  resolution: [288, 160]
  head: {name: segformer, width: 64}
  loss: {name: sum, terms: [{loss: cross_entropy}, {loss: dice}]}
  loss_resolution: head
  sampler: uniform
  optimizer: adamw
  weight_decay: 0.05
  learning_rate: 5e-4
  schedule: cosine
  warmup: 0.5
"""
_SHORT = 3


def write_half(root: Path, folder: Path, half: int) -> Path:
    """A manifest with one half of the training videos, and all the others."""
    rows = list(csv.DictReader((root / "frames.csv").read_text().splitlines()))
    left_out = sorted({row["video"] for row in rows if row["split"] == "train"})[1 - half :: 2]
    folder.mkdir()
    shutil.copyfile(root / "classes.csv", folder / "classes.csv")
    with (folder / "frames.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        for row in rows:
            if row["video"] not in left_out:
                table.writerow(row | {key: root.resolve() / row[key] for key in ("image", "mask")})
    return folder


@click.command(help=__doc__)
@click.argument("root", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(root: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        home, space = folder / "home", folder / "space.yaml"
        space.write_text(_SPACE)
        first, second = (write_half(root, folder / f"half-{half}", half) for half in (0, 1))
        short = {"data.root": str(second), "budget.epochs": _SHORT}
        for name, overrides in {
            "parent": {"data.root": str(first)},
            "from-backbone": short,
            "from-champion": short | {"params.weights": "models:/parent@champion"},
        }.items():
            trocar.sweep(space, overrides | {"name": name}, home=home)
            trocar.promote(name, name=name, home=home)
        for other in ("from-backbone", "parent"):
            trocar.evaluate("from-champion", space, short, split="test", against=other, home=home)


if __name__ == "__main__":
    main()
