"""Writing an export's masks and overlays for images and videos."""

import functools
import logging
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.errors import InputError
from trocar_trainables.exports import load_predictor
from trocar_trainables.media.folders import walk
from trocar_trainables.media.images import IMAGE_SUFFIXES, is_image, read_upright
from trocar_trainables.media.tables import write_table
from trocar_trainables.media.video import VIDEO_SUFFIXES, images_among, open_video, write_video
from trocar_trainables.progress import progress
from trocar_trainables.segmentation import migrations
from trocar_trainables.segmentation.data.listing import SemanticClass
from trocar_trainables.segmentation.inference.overlays import class_colors, legend, overlay, stack
from trocar_trainables.storage.files import publish

_log = logging.getLogger("trocar")


class _Model:
    """An export that segments frames, and draws the result."""

    def __init__(self, export: Path, device: str) -> None:
        self._predictor = load_predictor(export)
        self._predictor.move_to(device)
        classes = [
            SemanticClass(each["id"], each["name"], color=each["color"])
            for each in self._predictor.classes
        ]
        self.names = [each.name for each in classes]
        self.frame_bits = migrations.frame_bits(self._predictor)
        self._colors = class_colors(classes)
        self._legend = functools.lru_cache(1)(functools.partial(legend, self.names, self._colors))

    def labels(self, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return np.asarray(self._predictor.segment(frame).byte().cpu().numpy())

    def mask(self, labels: NDArray[np.uint8]) -> Image.Image:
        return Image.fromarray(self._predictor.ids[labels])

    def overlay(
        self, frame: NDArray[np.uint8], labels: NDArray[np.uint8], size: tuple[int, int]
    ) -> Image.Image:
        """The tinted frame at this width and height, above a legend."""
        tinted = overlay(Image.fromarray(frame), labels, self._colors).resize(size)
        return stack([tinted, self._legend(tinted.width)])


def write_predictions(
    export: Path, source: Path, out: Path, masks: bool = False, device: str = "cpu"
) -> list[Path]:
    """Segment an image, a folder of images or a video, and return the files written.

    Args:
        export: The model's export.
        source: What to segment.
        out: The folder to write to.
        masks: Write a mask for each frame of a video too. Images always get one.
        device: Where the model runs.

    Raises:
        InputError: The source cannot be read, or an input would be overwritten.
    """
    if source.is_file() and source.suffix.lower() in VIDEO_SUFFIXES:
        return _predict_video(_Model(export, device), source, out, masks)
    targets = _plan(source, out)
    model = _Model(export, device)
    written: list[Path] = []
    problems: list[str] = []
    for image, files in progress(targets.items(), "Segmenting frames"):
        try:
            frame = read_upright(image, model.frame_bits)
        except InputError as error:
            problems += error.problems
            continue
        labels = model.labels(frame)
        pictures = model.mask(labels), model.overlay(frame, labels, (frame.shape[1], len(frame)))
        for picture, file in zip(pictures, files, strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            picture.save(file, compress_level=3)
            written.append(file)
    if problems:
        raise InputError(*problems)
    return written


def _plan(source: Path, out: Path) -> dict[Path, list[Path]]:
    """The mask and the overlay to write for each image, in the same folders under `out`."""
    if source.is_dir():
        if out.resolve() == source.resolve():
            raise InputError(f"{out}: this is the folder of the frames. Write to another.")
        files = [source / path for path in walk(source, _log.warning)]
        root, images = source, images_among(files, _log.warning)
        if out.resolve().is_relative_to(source.resolve()):
            images = [each for each in images if not each.resolve().is_relative_to(out.resolve())]
    else:
        root, images = source.parent, [source] if is_image(source) else []
    if not images:
        raise InputError(
            f"{source}: nothing to segment. Give an image ({', '.join(IMAGE_SUFFIXES)}), a folder "
            f"of them, or a video ({', '.join(VIDEO_SUFFIXES)})."
        )
    stems = [image.relative_to(root).with_suffix("") for image in images]
    if len({str(stem).casefold() for stem in stems}) < len(stems):  # a.jpg beside a.png
        stems = [image.relative_to(root) for image in images]
    targets = {
        image: [out / f"{stem}.{kind}.png" for kind in ("mask", "overlay")]
        for image, stem in zip(images, stems, strict=True)
    }
    inputs = {image.resolve() for image in images}
    if taken := [file for files in targets.values() for file in files if file.resolve() in inputs]:
        raise InputError(f"{taken[0]}: an input would be overwritten. Write to another folder.")
    return targets


def _predict_video(model: _Model, source: Path, out: Path, masks: bool) -> list[Path]:
    """Write the overlay, the table of areas and perhaps the masks, all or nothing."""
    film, table, folder = (f"{source.stem}.{end}" for end in ("overlay.mp4", "areas.csv", "masks"))
    draft = out / f".draft-{uuid.uuid4().hex}"
    written = [Path(film), Path(table)]
    (draft / folder).mkdir(parents=True)
    try:
        with open_video(source) as video, write_video(draft / film, video.rate) as add:

            def rows() -> Iterator[list[object]]:
                for picture in progress(video, "Segmenting frames", video.expected_frames):
                    labels = model.labels(picture.pixels)
                    add(model.overlay(picture.pixels, labels, picture.shown_size), picture.seconds)
                    if masks:
                        written.append(Path(folder, f"{picture.number:06}.mask.png"))
                        model.mask(labels).save(draft / written[-1], compress_level=3)
                    areas = np.bincount(labels.ravel(), minlength=len(model.names))
                    seconds = round(picture.seconds, 4) if video.is_timed else ""
                    yield [picture.number, seconds, *areas.tolist()]

            write_table(draft / table, ["frame", "seconds", *model.names], rows())
        for name in (film, table):
            publish(draft / name, out / name)
        for file in written[2:]:
            (out / folder).mkdir(exist_ok=True)
            (draft / file).replace(out / file)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for note in video.notes():
        _log.warning(note)
    return [out / file for file in written]
