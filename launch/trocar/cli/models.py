"""Commands that register and use models."""

import json
from pathlib import Path
from typing import Any

import click

import trocar
from trocar.cli.base import REFUSED, home_option, json_option, main, space_arguments, sweep_argument
from trocar_trainables.wording import counted


@main.command()
@sweep_argument
@click.option("--name", "model", required=True, help="The registered model.")
@click.option("--trial", type=int, help="Promote this trial, not the winner.")
@click.option(
    "--ensemble",
    is_flag=True,
    help="Promote the mean of the winner's folds, or else of the best model of each kind.",
)
@click.option("--refit", is_flag=True, help="After folds, train the winner on all their videos.")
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
@home_option
def promote(
    name: str,
    model: str,
    trial: int | None,
    ensemble: bool,
    refit: bool,
    force: bool,
    confidence: float,
    margin: float,
    home: Path | None,
) -> None:
    """Register a sweep's winner, and make it the champion if it is better."""
    promotion = trocar.promote(
        name,
        model,
        trial=trial,
        ensemble=ensemble,
        refit=refit,
        force=force,
        confidence=confidence,
        margin=margin,
        home=home,
    )
    if not promotion.is_champion:
        raise click.exceptions.Exit(REFUSED)


@main.command()
@click.argument("model")
@home_option
def rollback(model: str, home: Path | None) -> None:
    """Make the previous champion the champion again."""
    click.echo(f"The champion is version {trocar.rollback(model, home=home)} again.")


@main.command()
@click.argument("model")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="The folder to write to."
)
@click.option("--masks", is_flag=True, help="For a video, also write each frame's mask.")
@click.option(
    "--fps", type=float, help="For a report, how much a frame's number rises in a second."
)
@click.option(
    "--gpu/--no-gpu",
    default=None,
    help="[default: a GPU that works, unless the model's sweep has resources.gpus: 0]",
)
@home_option
def predict(model: str, source: Path, out: Path, **options: Any) -> None:
    """Run a model on a frame, a folder or a video."""
    written = trocar.predict(model, source, out, **options)
    click.echo(f"Wrote {counted(len(written), 'file')} to {out}")


@main.command()
@click.argument("model")
@space_arguments
@click.option(
    "--split",
    type=click.Choice(["val", "test", "all"]),
    help="[default: val and test, or all for data without splits]",
)
@click.option("--against", metavar="MODEL", help="A second model, to compare on the same videos.")
@click.option(
    "--out", type=click.Path(path_type=Path), help="The folder for scores by video and by frame."
)
@json_option
@home_option
def evaluate(
    model: str, space: str, overrides: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Score a model on labelled data. SPACE may also be a folder with a manifest."""
    scores = trocar.evaluate(model, space, overrides, quiet=as_json, **options)
    if as_json:
        click.echo(json.dumps(scores.splits, indent=2))


@main.command()
@click.argument("model")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="The .onnx file to write."
)
@home_option
def export(model: str, out: Path, home: Path | None) -> None:
    """Write a model as ONNX, if its pipeline can."""
    click.echo(f"Wrote {trocar.export(model, out, home=home)}")
