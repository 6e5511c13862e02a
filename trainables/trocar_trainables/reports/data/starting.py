"""`trocar init` for captioned frames: recognising the format, and writing a space for it."""

import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trocar_trainables.errors import InputError
from trocar_trainables.media.dealing import deal_missing_splits, gate_notes
from trocar_trainables.media.folders import name_for_space, natural_order
from trocar_trainables.media.tables import NoHeaderError, read_text
from trocar_trainables.pipeline import SPLITS
from trocar_trainables.reports.data import cholect50, table
from trocar_trainables.reports.data.instruments import TISSUES, Instruments
from trocar_trainables.reports.portable.vocabulary import tokenize
from trocar_trainables.storage.files import write_atomically
from trocar_trainables.wording import counted, suggest

_USUAL_INSTRUMENTS = Instruments(
    (
        *("bipolar", "bipolar forceps", "cannula", "cautery", "clip applier", "clipper"),
        *("dissector", "forceps", "grasper", "hook", "irrigator", "knife", "needle driver"),
        *("needle holder", "probe", "prograsp forceps", "retractor", "scalpel", "scissors"),
        *("stapler", "suction"),
    )
)
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}

_log = logging.getLogger("trocar")


@dataclass(frozen=True)
class Captions:
    """A folder's captioned frames."""

    title: str
    data: dict[str, Any]
    """The keys of a space's `data` that the format needs."""
    videos: dict[str, list[str]]
    """Each video's captions."""
    instruments: list[str]
    splits: dict[str, set[str]] = field(default_factory=dict)
    """For each video, the splits that its rows name."""


def find_captions(folder: Path) -> Captions | None:
    """None unless the folder is CholecT50, or holds a table of captions."""
    if files := cholect50.label_files(folder):
        labels = {name: cholect50.read_labels(path).values() for name, path in files.items()}
        classes = {name for own in labels.values() for _, names, _ in own for name in names}
        videos = {
            cholect50.video_number(name): [caption for caption, _, _ in own]
            for name, own in labels.items()
            if (folder / "videos" / name).is_dir()
        }
        data = {"format": "cholect50", "boxes": False}
        return Captions("CholecT50", data, videos, sorted(classes - TISSUES))
    tables = {}
    for path in sorted(folder.glob("[!.]*.[cCtT][sS][vV]")):
        # Other tables are for the segmentation readers, which name their faults themselves.
        if _mentions_captions(path):
            try:
                tables[path.name] = table.read_videos(path)
            except NoHeaderError as error:
                _log.warning(f"Not read as captions: {error}")
    if len(tables) > 1:
        raise InputError(f"{folder}: {' and '.join(tables)} each list captions. Join them.")
    for name, rows in tables.items():
        videos = {video: [row["caption"] for row in own] for video, own in rows.items()}
        named = (_USUAL_INSTRUMENTS.named_in(text) for own in videos.values() for text in own)
        splits = {video: {row["split"].lower() for row in own} for video, own in rows.items()}
        data = {"format": "table", "table": name}
        return Captions(f"the table {name}", data, videos, sorted(set().union(*named)), splits)
    return None


def _mentions_captions(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"caption" in file.read(10_000).replace(b"\0", b"").lower()
    return False


def write_space(
    found: Captions,
    source: Path,
    target: Path,
    template: str,
    lists: Mapping[str, Sequence[str]],
    resplit: bool,
    names_file: Path | None,
) -> Path:
    """Write a space with all videos as one domain, and return its path.

    Args:
        found: What `find_captions` found in `source`.
        source: The data folder, as an absolute path.
        target: The folder to write to, as an absolute path.
        template: The text of a space for two domains.
        lists: The videos that the user has chosen for any of the splits.
        resplit: Disregard the table's own splits.
        names_file: Lists the instruments, one on each line.
    """
    if os.path.lexists(space := target / "space.yaml"):
        raise InputError(f"{target} already has space.yaml. Move it, or give --out.")
    names = found.instruments
    if names_file:
        names = [line.strip() for line in read_text(names_file).splitlines() if line.strip()]
    splits = _deal(found, Instruments(names), _given_splits(found, lists, resplit))
    data = found.data | {"root": os.path.relpath(source, target), "instruments": names}
    text = _entries({"name": name_for_space(source)}, 0)
    text += f"data:\n{_entries(data, 2)}  source:\n{_entries(splits, 4)}"
    rest = re.sub(r"(?m)^(#.*|name: .*|data:(\n  .*)*)\n", "", template)
    # Without a target there is no stage before the last, and the hours suit the template's data.
    rest = re.sub(r"(?m)^(  adaptation:(\n    .*)*|    epochs: .*)\n", "", rest)
    rest = re.sub(r", hours: [\d.]+", "", rest).replace("val/target/", "val/source/")
    captions = {caption for video in splits["train"] for caption in found.videos[video]}
    longest = max(map(len, map(tokenize, captions)), default=0)
    rest = re.sub(r"(?<=max_length: )\d+", lambda own: str(max(int(own[0]), longest + 1)), rest)
    try:
        target.mkdir(parents=True, exist_ok=True)
        write_atomically(space, (text + rest).encode())
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Give --out.") from None
    frames = counted(sum(map(len, found.videos.values())), "captioned frame")
    sizes = ", ".join(f"{len(videos):,} {split}" for split, videos in splits.items())
    _log.info(f"Recognised {found.title}, with {frames}. Its videos are split: {sizes}.")
    for note in gate_notes(len(splits["test"])):
        _log.info(note)
    _log.info(
        f"Instruments: {', '.join(names) or 'none found'}. Correct data.instruments if need be."
    )
    return space


def _entries(values: Mapping[str, Any], indent: int) -> str:
    """Lines of YAML. All text is quoted, since a name such as `12e4` would be read as a number."""
    return "".join(
        f"{' ' * indent}{key}: {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in values.items()
    )


def _given_splits(
    found: Captions, lists: Mapping[str, Sequence[str]], resplit: bool
) -> dict[str, str]:
    """The split of each video that has one."""
    kept: dict[str, str] = {}
    for video, named in ({} if resplit else found.splits).items():
        own = {_SPLIT_NAMES.get(name, name) for name in named if name}
        if len(own) > 1 or not own <= set(SPLITS):
            raise InputError(
                f"the video {video} has the split {' and '.join(sorted(own))}. Give all its rows "
                "one of train, val and test, or add --resplit."
            )
        # A list replaces the table's split of the same name, and leaves the others as they are.
        if own.difference(lists):
            kept[video] = own.pop()
    given: dict[str, str] = {}
    key = table.video_key if found.data["format"] == "table" else cholect50.video_number
    known = {key(video): video for video in found.videos}
    for split, names in lists.items():
        for name in names:
            if key(name) not in known:
                raise InputError(f"--{split}: no video {name!r}: {suggest(name, found.videos)}")
            if given.setdefault(known[key(name)], split) != split:
                raise InputError(f"the video {name} is given for two splits. Keep it in one.")
    return dict.fromkeys(found.videos if "train" in lists else (), "unused") | kept | given


def _deal(found: Captions, instruments: Instruments, given: dict[str, str]) -> dict[str, list[str]]:
    shows = {
        video: np.isin(instruments.names, list(set().union(*map(instruments.named_in, own))))
        for video, own in found.videos.items()
    }
    dealt = deal_missing_splits(shows, given, keep_train="train" in given.values())
    splits = {
        split: sorted((video for video in dealt if dealt[video] == split), key=natural_order)
        for split in SPLITS
    }
    if not (splits["train"] and splits["val"]):
        raise InputError(
            f"found captioned frames of {counted(len(found.videos), 'video')}. It takes one to "
            "train on and another to validate on."
        )
    return splits
