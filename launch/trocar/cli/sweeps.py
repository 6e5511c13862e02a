"""Commands that prepare, run and inspect sweeps."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import trocar
from trocar.cli.base import (
    PATH,
    command_with_home,
    complete_space,
    complete_sweep,
    json_option,
    main,
    print_json,
    space_arguments,
    sweep_argument,
)
from trocar.storage.disk import size_text
from trocar.storage.home import Home
from trocar_trainables.wording import counted

accept_option = click.option(
    "--accept-changes",
    is_flag=True,
    help="Carry on although your code or weights have changed, as when you only mended a crash.",
)


@main.command()
@click.argument("folder", type=PATH)
@click.option(
    "--format",
    metavar="NAME",
    help="coco, cvat, labelme, supervisely, yolo, labelme-folders, voc, nnunet, cholecseg8k, "
    "endovis2017 or masks. Left out, the files tell.",
)
@click.option("--images", metavar="GLOB", help="Which files are the frames, as in 'photos/*'.")
@click.option(
    "--masks",
    metavar="GLOB",
    help="Which files are the masks or annotations, as in '*_mask.png'.",
)
@click.option(
    "--classes",
    metavar="FILE",
    type=PATH,
    help="A list of the classes, in place of any in FOLDER.",
)
@click.option(
    "--video-pattern",
    metavar="REGEX",
    help=r"A regular expression whose first group names a frame's video, as in '(\d+)_'.",
)
@click.option("--stills", is_flag=True, help="No two frames are from one video or patient.")
@click.option("--train", metavar="VIDEOS", help="The training videos: 'a,b,c', or a text file.")
@click.option("--val", metavar="VIDEOS", help="The validation videos, given likewise.")
@click.option("--test", metavar="VIDEOS", help="The test videos, given likewise.")
@click.option("--resplit", is_flag=True, help="Disregard the data's splits, and deal out videos.")
@click.option(
    "--unlabelled",
    type=click.Choice(["skip", "background"]),
    help="Whether frames without labels are left out, or show only background.",
)
@click.option(
    "--same-class", is_flag=True, help="All that is marked is one class, as in masks of instances."
)
@click.option("--out", type=PATH, help="Where to write. [default: FOLDER]")
def init(folder: Path, **options: Any) -> None:
    """Write a manifest, a space and a preview for a folder of labelled frames.

    It reads COCO, VOC, CVAT, labelme, Supervisely, nnU-Net, Roboflow, YOLO, EndoVis, CholecSeg8k,
    and plain folders of frames and masks. For reports, it reads CholecT50 and a table of
    image,caption,video. It says when it needs an option, and changes none of your files.

    Given a W&B sweep file in place of FOLDER, it writes the matching space beside it.
    """
    trocar.init(folder, **options)


@command_with_home
@space_arguments
@json_option
def check(space: str, overrides: tuple[str, ...], as_json: bool, home: str | None) -> None:
    """Validate a space, its data and its resources. Nothing trains."""
    if not as_json:
        trocar.check(space, overrides, home=home)
        return
    from trocar.commands.check import as_document

    with redirect_stdout(sys.stderr):
        document = as_document(space, overrides, home, trocar.check(space, overrides, home=home))
    print_json(document)


@command_with_home
@space_arguments
@accept_option
def sweep(space: str, overrides: tuple[str, ...], accept_changes: bool, home: str | None) -> None:
    """Run a sweep. The same command resumes it; a larger budget or space extends it."""
    trocar.sweep(space, overrides, home=home, accept_changes=accept_changes)


@command_with_home
@space_arguments
def train(space: str, overrides: tuple[str, ...], home: str | None) -> None:
    """Train the default configuration, without Ray or MLflow. The same command resumes it."""
    trocar.train(space, overrides, home=home)


@command_with_home
@click.argument("name", required=False, shell_complete=complete_space)
def spaces(name: str | None, home: str | None) -> None:
    """List the shipped spaces, or print one to start from."""
    for key, text in trocar.spaces(name).items():
        click.echo(text.rstrip() if name else f"{key:18}{text.splitlines()[0].lstrip('# ')}")


@main.command()
@click.argument("pipeline", required=False)
def schema(pipeline: str | None) -> None:
    """Print the JSON Schema of a space, for editors.

    With a PIPELINE, such as segmentation, list every key with its default and meaning instead.
    """
    from trocar.commands.spaces import as_text

    found = trocar.schema(pipeline)
    if pipeline:
        click.echo(as_text(found))
    else:
        print_json(found)


@command_with_home
@sweep_argument
def sync(name: str, home: str | None) -> None:
    """Send MLflow what it lacks of a sweep."""
    Home.at(home).disks.require_room()
    trocar.sync(name, home=home)
    if trocar.status(name, home=home)["mlflow_is_behind"]:
        raise trocar.RunError(
            f"MLflow still lacks part of {name}. Is MLFLOW_TRACKING_URI as it was for the sweep?"
        )


@command_with_home
@click.argument("names", metavar="SWEEP...", nargs=-1, required=True, shell_complete=complete_sweep)
@click.option("--out", type=PATH, help="The folder to write to. [default: in the home]")
@click.option(
    "--reference",
    type=int,
    metavar="TRIAL",
    help="A trial of the grid's cell that the others are compared with. [default: the first cell]",
)
@click.option(
    "--metric", "metrics", multiple=True, help="A further column of ablation tables. Repeatable."
)
def report(names: tuple[str, ...], **options: Any) -> None:
    """Write one self-contained HTML page about one or more sweeps.

    Beside it go trials.parquet, epochs.parquet, and a grid's ablation table as Markdown and LaTeX.
    The page shows validation frames, so share it as you would the data.
    """
    click.echo(trocar.report(*names, **options))


@command_with_home
@sweep_argument
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
def clean(name: str, yes: bool, home: str | None) -> None:
    """Remove the checkpoints that a sweep can spare, after listing them.

    Every result stays, and so do the checkpoints that promoting the winner or resuming needs.
    """

    def approve(sizes: dict[Path | str, int]) -> bool:
        for path, size in sizes.items():
            click.echo(f"{size_text(size):>10}  {path}")
        total = size_text(sum(sizes.values()))
        click.echo(f"{counted(len(sizes), 'checkpoint')} can be removed, which frees {total}.")
        return yes or not sizes or _ask("remove them")

    if freed := trocar.clean(name, home=home, approve=approve):
        click.echo(f"Freed {size_text(sum(freed.values()))}.")


@command_with_home
@sweep_argument
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
def delete(name: str, yes: bool, home: str | None) -> None:
    """Delete a sweep and its runs in MLflow. Its registered models stay."""

    def approve(size: int) -> bool:
        click.echo(
            f"{name} takes {size_text(size)}. Its record, checkpoints, report and MLflow runs "
            "would go for good. Models registered from it stay."
        )
        return yes or _ask("delete it")

    if trocar.delete(name, home=home, approve=approve):
        click.echo(f"Deleted {name}.")


@main.command()
@click.argument("source")
@click.argument("destination")
def move(source: str, destination: str) -> None:
    """Copy a home to a folder or a bucket, with its sweeps, runs and models.

    The source stays as it is. The same command finishes a copy that was interrupted.
    """
    trocar.move(source, destination)


def _ask(action: str) -> bool:
    if sys.stdin.isatty():
        return click.confirm(f"{action.capitalize()}?")
    click.echo(f"Add --yes to {action}.")
    return False


@command_with_home
@json_option
def list_command(as_json: bool, home: str | None) -> None:
    """Show the home's sweeps and models, with their best scores and sizes."""
    from trocar.console.status import print_inventory

    found = trocar.list(home=home)
    if as_json:
        print_json(found)
    else:
        print_inventory(found)
