"""Turning a folder of frames and masks into a manifest and a space."""

import csv
import io
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from trocar.console.terminal import say
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import InputError
from trocar_trainables.common.images import open_image
from trocar_trainables.segmentation.data.formats.folder_splits import deal
from trocar_trainables.segmentation.data.formats.pairing import pair_up
from trocar_trainables.segmentation.data.masks import mask_values
from trocar_trainables.support.wording import counted

_MOST_CLASSES = 100
_WIDTH = 320

_SPACE = """\
# Which head, loss and sampler suit this data? `trocar check` validates this file and the data.
{name}pipeline: segmentation
data:
  format: manifest
  root: .  # holds frames.csv and classes.csv
  ignore: {ignore}  # mask ids that neither train nor score
objective: val/miou
budget: {{trials: 12, epochs: 9}}  # raise `trials` later to extend the sweep
# confirm: {{finalists: 3, seeds: 3}}  # retrain the best with fresh seeds
params:
  # Small enough for a laptop. On a GPU, try resnet50, and drop `resolution` and the widths.
  backbone: resnet18
  output_stride: 32
  resolution: {resolution}
  batch_size: {batch_size}
  learning_rate: {{loguniform: [1e-4, 2e-3]}}
  head:
    choice:
      - {{name: upernet, width: 64}}
      - {{name: deeplabv3plus, width: 64}}
  loss: {{choice: [lovasz, cross_entropy]}}
  sampler:
    choice:
      - uniform
      - {{name: repeat_factor, threshold: {{uniform: [0.05, 0.5]}}}}
"""


def init(
    folder: str | Path,
    *,
    video_pattern: str | None = None,
    masks: str | None = None,
    out: str | Path | None = None,
) -> Path:
    """Write `frames.csv`, `classes.csv` and `space.yaml`, and return the space's path.

    They go into `out`, or else into the folder itself. Nothing is overwritten.
    """
    source, target = Path(folder).resolve(), Path(out or folder).resolve()
    if not source.is_dir():
        raise InputError(f"{folder}: no such folder.")
    if existing := [
        n for n in ("frames.csv", "classes.csv", "space.yaml") if (target / n).exists()
    ]:
        raise InputError(f"{target} already has {', '.join(existing)}. Move them, or give --out.")
    pairs, notes = pair_up(source, video_pattern, masks)
    values = _read_values([source / pair.mask for pair in pairs])
    classes, ignore = _classes(set().union(*values))
    pairs, on_splits = deal(pairs, [each - set(map(str, ignore)) for each in values])
    notes += on_splits
    way = Path(os.path.relpath(source, target))
    frames = [
        [(way / p.image).as_posix(), (way / p.mask).as_posix(), p.video, p.split] for p in pairs
    ]
    width, height = open_image(source / pairs[0].image).size
    training = sum(pair.split == "train" for pair in pairs)
    scale = min(1, _WIDTH / width)
    contents = {
        "frames.csv": _csv(["image", "mask", "video", "split"], frames),
        "classes.csv": _csv(["id", "name", "color"], classes),
        "space.yaml": _SPACE.format(
            name=dump_yaml({"name": "-".join(re.findall(r"[^\W_]+", source.name))[:60] or "mine"}),
            ignore=ignore,
            resolution=[max(1, round(side * scale / 32)) * 32 for side in (width, height)],
            batch_size=min(8, max(2, len(pairs) // 8), max(2, training)),
        ),
    }
    try:
        target.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (target / name).write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Give --out.") from None
    videos = list(dict.fromkeys(pair.video for pair in pairs))
    some = ", ".join(videos[:5]) + ", ..." * (len(videos) > 5)
    found = f"{len(pairs)} frames of {len(videos)} videos ({some})"
    say(f"Found {found}, and {counted(len(classes), 'class')}.")
    if ignore:
        notes.append("Pixels of 255 are taken as unlabelled; `data.ignore` in the space says so.")
    if (source / "Video01/Labels").is_dir():
        notes.append("If this is CaDIS, the shipped space `cadis` knows its tasks and splits.")
    for note in notes:
        say(note)
    say(f"Name the classes in {target / 'classes.csv'}, then:")
    say(f"  {shlex.join(['trocar', 'check', str(target / 'space.yaml')])}")
    return target / "space.yaml"


def _read_values(masks: Sequence[Path]) -> list[set[str]]:
    """The ids, or else the colours, that each mask holds."""
    held: list[set[str]] = []
    values: set[str] = set()
    problems: list[str] = []
    for mask in masks:
        try:
            held.append(set(mask_values(mask)))
            values |= held[-1]
        except InputError as error:
            problems += error.problems
        if len(values) > _MOST_CLASSES:
            raise InputError(
                f"{mask}: the masks hold over {_MOST_CLASSES} different values. If they were "
                "scaled or smoothed, export them again without that."
            )
    if problems:
        raise InputError(*problems)
    if len(values) < 2:
        raise InputError("the masks hold one value only, so there is nothing to segment.")
    if any(value.startswith("#") for value in values):
        # A mask that shows only black or grey reads as ids, but here those are colours too.
        return [{v if v[0] == "#" else "#" + f"{int(v):02x}" * 3 for v in each} for each in held]
    return held


def _classes(values: set[str]) -> tuple[list[list[str]], list[int]]:
    """The rows of `classes.csv`, and the ids to ignore."""
    if any(value.startswith("#") for value in values):
        return [[str(i), f"class {i}", color] for i, color in enumerate(sorted(values))], []
    ids = sorted(map(int, values))
    # Beside small ids, 255 marks unlabelled pixels. In 0/255 or 0/127/255, it is a class.
    ignore = [ids.pop()] if ids[-1] == 255 and 0 < ids[-2] < 3 * len(ids) + 50 else []
    return [[str(i), f"class {i}", ""] for i in ids], ignore


def _csv(columns: list[str], rows: Iterable[list[str]]) -> str:
    """Without its last column if that is empty."""
    table = [columns, *rows]
    kept = len(columns) - (not any(row[-1] for row in table[1:]))
    text = io.StringIO()
    # A spreadsheet would run a cell that starts with one of these. `./` changes no path.
    safe = (
        [f"./{cell}" if cell[:1] in tuple("=+-@") else cell for cell in row[:kept]] for row in table
    )
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()
