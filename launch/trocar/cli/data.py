"""Commands that prepare and check data."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import trocar
from trocar.cli.base import home_option, json_option, main, space_arguments


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--format",
    metavar="NAME",
    help="coco, cvat, labelme, supervisely, yolo, labelme-folders, voc, nnunet, cholecseg8k, "
    "endovis2017 or masks.",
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
    type=click.Path(path_type=Path),
    help="A list of the classes, in place of any in FOLDER.",
)
@click.option(
    "--video-pattern",
    metavar="REGEX",
    help="A regular expression whose first group names a frame's video.",
)
@click.option("--stills", is_flag=True, help="No two frames are from one video or patient.")
@click.option("--train", metavar="VIDEOS", help="The training videos: 'a,b,c', or a text file.")
@click.option("--val", metavar="VIDEOS", help="The validation videos.")
@click.option("--test", metavar="VIDEOS", help="The test videos.")
@click.option("--resplit", is_flag=True, help="Disregard the data's splits, and deal out videos.")
@click.option(
    "--unlabelled",
    type=click.Choice(["skip", "background"]),
    help="What to do with frames that have no labels.",
)
@click.option("--same-class", is_flag=True, help="All that is marked is one class.")
@click.option("--out", type=click.Path(path_type=Path), help="Where to write. [default: FOLDER]")
def init(folder: Path, **options: Any) -> None:
    """Write a manifest, a space and a preview for a folder of labelled frames.

    It reads COCO, VOC, CVAT, labelme, Supervisely, nnU-Net, Roboflow, YOLO, EndoVis, CholecSeg8k,
    and plain folders of frames and masks. For reports, it reads CholecT50 and a table of
    image,caption,video. It says when it needs an option.
    """
    trocar.init(folder, **options)


@main.command()
@space_arguments
@json_option
@home_option
def check(space: str, overrides: tuple[str, ...], as_json: bool, home: Path | None) -> None:
    """Validate a space, its data and its resources. Nothing trains."""
    if not as_json:
        trocar.check(space, overrides, home=home)
        return
    from trocar.commands.check import as_document

    with redirect_stdout(sys.stderr):
        document = as_document(space, overrides, trocar.check(space, overrides, home=home))
    click.echo(json.dumps(document, indent=2))
