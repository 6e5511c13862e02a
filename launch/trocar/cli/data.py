"""Commands that prepare and check data."""

from pathlib import Path

import click

import trocar
from trocar.cli.base import home_option, main, space_arguments


@main.command()
@space_arguments
@home_option
def check(space: str, overrides: tuple[str, ...], home: Path | None) -> None:
    """Validate a space, its data and its resources. Nothing trains."""
    trocar.check(space, overrides, home=home)


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--video-pattern", help="A regular expression whose first group names a frame's video."
)
@click.option("--masks", metavar="GLOB", help="Which files are the masks, as in '*_mask.png'.")
@click.option("--out", type=click.Path(path_type=Path), help="Where to write. [default: FOLDER]")
def init(folder: Path, video_pattern: str | None, masks: str | None, out: Path | None) -> None:
    """Write frames.csv, classes.csv and a space for a folder of frames and masks."""
    trocar.init(folder, video_pattern=video_pattern, masks=masks, out=out)
