"""Commands that register and use models."""

from pathlib import Path
from typing import Any

import click

import trocar
from trocar.cli.base import (
    PATH,
    REFUSED,
    command_with_home,
    json_option,
    print_json,
    space_arguments,
    sweep_argument,
)
from trocar_trainables.wording import counted

model_argument = click.argument(
    "model", help="A registered name, meaning its champion, or a URI such as models:/NAME/2."
)


@command_with_home
@sweep_argument
@click.option("--name", "model", required=True, help="The name to register it under.")
@click.option("--trial", type=int, help="Promote this trial, not the winner.")
@click.option("--logged-model", help="Which model, by name, if a script has logged several.")
@click.option(
    "--ensemble",
    is_flag=True,
    help="Promote the mean of the winner's folds, or else of the best model of each kind.",
)
@click.option("--refit", is_flag=True, help="After folds, train the winner on all their videos.")
@click.option(
    "--data", metavar="PATH", help="A copy of the data, if it is not where the sweep had it."
)
@click.option("--force", is_flag=True, help="Override the gate. This is recorded.")
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.95,
    show_default=True,
    help="How sure the gate must be of the champion's first challenger. Later ones need more.",
)
@click.option(
    "--margin",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="The most that any class's score may fall, unless noise explains it.",
)
def promote(name: str, model: str, **options: Any) -> None:
    """Register a sweep's winner, and make it the champion if it is better.

    A name's first model becomes its champion. Later ones must pass the gate, which compares them
    with the champion on the test videos. One that does not becomes the challenger (exit code 3).
    """
    if not trocar.promote(name, model, **options).is_champion:
        raise click.exceptions.Exit(REFUSED)


@command_with_home
@click.argument("model", help="A registered name.")
def rollback(model: str, home: Path | None) -> None:
    """Make the previous champion the champion again."""
    click.echo(f"The champion is version {trocar.rollback(model, home=home)} again.")


@command_with_home
@model_argument
@click.argument("source", metavar="INPUT", type=PATH, help="A frame, a folder or a video.")
@click.option("--out", required=True, type=PATH, help="The folder to write to.")
@click.option("--masks", is_flag=True, help="For a video, also write each frame's mask.")
@click.option(
    "--fps", type=float, help="For a report, how much a frame's number rises in a second."
)
@click.option(
    "--gpu/--no-gpu",
    default=None,
    help="Use a GPU that works. [default: yes, unless the model's sweep has resources.gpus: 0]",
)
def predict(model: str, source: Path, out: Path, **options: Any) -> None:
    """Run a model on a frame, a folder or a video."""
    written = trocar.predict(model, source, out, **options)
    click.echo(f"Wrote {counted(len(written), 'file')} to {out}")


@command_with_home
@model_argument
@space_arguments
@click.option(
    "--split",
    type=click.Choice(["val", "test", "all"]),
    help="The videos to score. [default: val and test, or all for data without splits]",
)
@click.option("--against", metavar="MODEL", help="A second model, to compare on the same videos.")
@click.option(
    "--out",
    type=PATH,
    help="The folder for scores by video and by frame. [default: in the home]",
)
@json_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a model on labelled data. SPACE may also be a folder with a manifest.

    Videos that the model trained on are left out.
    """
    scores = trocar.evaluate(quiet=as_json, **arguments)
    if as_json:
        print_json(scores.splits)


@command_with_home
@model_argument
@click.option("--out", required=True, type=PATH, help="The .onnx file to write.")
def export(model: str, out: Path, home: Path | None) -> None:
    """Write a model as ONNX, if its pipeline can. Segmentation can, with trocar[onnx]."""
    click.echo(f"Wrote {trocar.export(model, out, home=home)}")
