"""`trocar init`: making a space for a folder of labelled frames, or from a W&B sweep file."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from trocar.console.terminal import say
from trocar_spaces import shipped_spaces
from trocar_spaces.syntax import MOST_BYTES, parse_yaml
from trocar_spaces.wandb import Conversion
from trocar_trainables import InputError

Videos = str | Path | Sequence[str | int] | None
"""Names of videos: a list, text with commas between them, or a text file with one on each line."""

_CAPTIONS_TEMPLATE = "cholec-frames-cpu"


def init(
    folder: str | Path,
    *,
    format: str | None = None,
    images: str | None = None,
    masks: str | None = None,
    classes: str | Path | None = None,
    video_pattern: str | None = None,
    stills: bool = False,
    train: Videos = None,
    val: Videos = None,
    test: Videos = None,
    resplit: bool = False,
    unlabelled: Literal["skip", "background"] | None = None,
    same_class: bool = False,
    out: str | Path | None = None,
) -> Path:
    """Recognise a folder's format, and write `frames.csv`, `classes.csv`, a space and a preview.

    For captioned frames (CholecT50, or a table of `image,caption,video`) it writes only a space.
    For a W&B sweep file it writes `NAME.trocar.yaml`, and says what it could not carry over.
    None of the folder's own files is changed. The options are for what the files leave open.

    Args:
        folder: The data, as it was published or exported. Or a W&B sweep file.
        format: The data's format, where the folder holds several or its files do not tell.
        images: A glob that picks the frames.
        masks: A glob that picks the masks, or the annotation files.
        classes: A file that lists the classes, in place of any in the folder. For captions, it
            lists the instruments, one on each line.
        video_pattern: A regular expression whose first group names a frame's video.
        stills: The frames come from no video, so each may go to any split.
        train: The training videos. Videos that are then in no split are left out.
        val: The validation videos.
        test: The test videos.
        resplit: Disregard the data's own splits, and deal out whole videos.
        unlabelled: Whether frames without labels are left out, or show only background.
        same_class: All that is marked is one class, whatever its value, folder or name.
        out: The folder to write to. By default, `folder` itself, or the sweep file's.

    Returns:
        The path of the space.

    Raises:
        InputError: The data is faulty or ambiguous, or a file would be overwritten. Nothing has
            been written then.
    """
    source, target = Path(folder).resolve(), Path(out or folder).resolve()
    if source.is_file():
        given = format, images, masks, classes, video_pattern, train, val, test, unlabelled
        if any(given) or stills or resplit or same_class:
            raise InputError(f"{folder} is a file. Of the options, only --out applies to it.")
        return _convert(Path(folder), target if out else None)
    if not source.is_dir():
        raise InputError(f"{folder}: no such folder or file.")
    # Only a folder needs these, which take long to import.
    from trocar_trainables.reports.data.starting import find_captions, write_space
    from trocar_trainables.segmentation.data.importing.folder import Options
    from trocar_trainables.segmentation.data.importing.importer import import_folder

    if stills and video_pattern:
        raise InputError("--stills says that there are no videos. Give it or --video-pattern.")
    if unlabelled not in (None, "skip", "background"):
        raise InputError(f"unlabelled is {unlabelled!r}. Give 'skip' or 'background'.")
    try:
        re.compile(video_pattern or "")
    except re.error as error:
        raise InputError(f"--video-pattern {video_pattern}: {error}.") from None
    lists = {"train": train, "val": val, "test": test}
    options = Options(
        format=format,
        images=images,
        masks=masks,
        classes=Path(classes).absolute() if classes else None,
        video_pattern=video_pattern,
        stills=stills,
        unlabelled=unlabelled,
        same_class=same_class,
        resplit=resplit,
        videos={split: _names(given) for split, given in lists.items() if given},
    )
    if not (format or masks or images) and (captions := find_captions(source)):
        if stills or video_pattern or unlabelled or same_class:
            raise InputError(
                f"{captions.title} names its own videos and labels. Of the options, only --train, "
                "--val, --test, --resplit, --classes and --out apply to it."
            )
        text = shipped_spaces()[_CAPTIONS_TEMPLATE].read_text("utf-8")
        chosen = options.videos, resplit, options.classes
        space = write_space(captions, source, target, text, *chosen)
        say(f"The space searches as `{_CAPTIONS_TEMPLATE}` does, with one domain.")
    else:
        template = "foundation" if _has_gpu() else "foundation-cpu"
        text = shipped_spaces()[template].read_text("utf-8")
        space = import_folder(source, target, options, text)
        say(f"The space is a copy of `{template}`, which suits this machine.")
    say(f"Then: {shlex.join(['trocar', 'check', str(space)])}")
    return space


def _convert(file: Path, out: Path | None) -> Path:
    """Write the space for a W&B sweep file."""
    with file.open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    is_yaml = file.suffix.lower() in (".yaml", ".yml", ".json", ".txt", "")
    document = parse_yaml(content, str(file)) if is_yaml else None
    if not (isinstance(document, dict) and "parameters" in document):
        raise InputError(f"{file}: give a folder of data, or a W&B sweep file with `parameters`.")
    folder = file.parent.resolve()
    target = (out or folder) / f"{file.stem}.trocar.yaml"
    try:
        conversion = Conversion(document, file.stem, _agent_folder(folder, document), target.parent)
    except InputError as error:
        raise InputError(*(f"{file}: {problem}" for problem in error.problems)) from None
    if os.path.lexists(target):
        raise InputError(f"{target} exists. Move it away, or give another --out.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(conversion.text(), "utf-8")
    say(f"Wrote {target}")
    for note in conversion.notes:
        say(f"Note: {note}")
    say(f"Then: {shlex.join(['trocar', 'check', str(target)])}")
    return target


def _agent_folder(folder: Path, document: dict[str, object]) -> Path:
    """Where the script runs. W&B starts it in the agent's folder, which is often above the file."""
    program = str(document.get("program"))
    places = (folder, Path.cwd(), *folder.parents)
    return next((place for place in places if os.path.isfile(place / program)), folder)  # noqa: PTH113


def _has_gpu() -> bool:
    """By NVIDIA's own tool, since importing PyTorch would take longer than all the rest."""
    tool = shutil.which("nvidia-smi")
    return bool(tool and b"GPU 0" in subprocess.run([tool, "-L"], capture_output=True).stdout)


def _names(given: str | Path | Sequence[str | int]) -> list[str]:
    from trocar_trainables.media.tables import read_text

    if not isinstance(given, str | Path):
        return [str(name) for name in given]
    # Unlike `Path.is_file`, this takes text of any length.
    is_file = isinstance(given, Path) or os.path.isfile(given)  # noqa: PTH113
    text = read_text(Path(given)) if is_file else str(given)
    return [name.strip() for name in re.split(r"[,\n]", text) if name.strip()]
