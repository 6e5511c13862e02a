"""Finding the sequences in what `trocar predict` is given."""

import logging
from pathlib import Path

from trocar_trainables.media.folders import natural_order, walk
from trocar_trainables.media.images import is_image
from trocar_trainables.media.video import images_among
from trocar_trainables.reports.data.frames import FRAMES_FOLDER, FrameFiles, pair_files

Source = FrameFiles | Path
"""A frame with its XML file, a frame alone, or a file of precomputed features."""

WANTED = {
    "boxes": f"a frame, a sequence or a folder of sequences, with images in {FRAMES_FOLDER}/ and "
    "their boxes in XML files of the same names, in xml_new/ or xml/. Only a model that was "
    "trained with params.regions=patches takes a video, or frames without boxes",
    "patches": "a video, an image or a folder of images",
    "features": "a .npy file of region features, or a folder of them",
}
"""For each kind of model, what it can describe."""

_log = logging.getLogger("trocar")


def find_sequences(source: Path, reads: str) -> dict[Path, list[Source]]:
    """Each sequence's folder, with its frames. `reads` is that of the `Model`."""
    if reads == "boxes":
        return _boxed_frames(source)
    files = [source / path for path in walk(source, _log.warning)] if source.is_dir() else [source]
    if reads == "features":
        files = [path for path in files if path.suffix.lower() == ".npy"]
    else:
        files = images_among(files, _log.warning)
        # In the paper's layout, other folders of a sequence hold masks and the right camera's view.
        files = [path for path in files if path.parent.name == FRAMES_FOLDER] or files
    sequences: dict[Path, list[Source]] = {}
    for path in files:
        sequences.setdefault(path.parents[path.parent.name == FRAMES_FOLDER], []).append(path)
    return sequences


def file_of(frame: Source) -> Path:
    return frame if isinstance(frame, Path) else frame.xml or frame.images[0]


def _boxed_frames(source: Path) -> dict[Path, list[Source]]:
    if source.is_dir():
        found = [source] if source.name == FRAMES_FOLDER else source.rglob(FRAMES_FOLDER)
        visible = (p for p in found if not any(n[0] == "." for n in p.relative_to(source).parts))
        return {p.parent: [*pair_files(p.parent)] for p in sorted(visible, key=natural_order)}
    if not is_image(source):
        return {}
    if source.parent.name == FRAMES_FOLDER:
        sequence = source.parents[1]
        return {sequence: [files for files in pair_files(sequence) if source in files.images]}
    beside = source.with_suffix(".xml")
    return {source.parent: [FrameFiles([source], beside if beside.exists() else None)]}
