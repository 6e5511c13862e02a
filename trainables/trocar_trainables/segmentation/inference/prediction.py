"""Writing an export's masks and overlays for images and videos."""

import functools
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.common.images import IMAGE_SUFFIXES, list_images, read_upright
from trocar_trainables.errors import InputError
from trocar_trainables.exports import load_predictor
from trocar_trainables.segmentation.inference.overlays import legend, overlay, stack
from trocar_trainables.support.files import publish

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")

_TICK = Fraction(1, 90_000)
"""The unit of time in overlay videos, in seconds."""


class _Painter:
    """An export's masks and overlays, computed on a GPU where there is one."""

    def __init__(self, export: Path) -> None:
        self._predictor = load_predictor(export)
        self._predictor.move_to("cuda" if torch.cuda.is_available() else "cpu")
        self._colors = [each["color"] for each in self._predictor.classes]
        names = [each["name"] for each in self._predictor.classes]
        self._legend = functools.lru_cache(1)(functools.partial(legend, names, self._colors))

    def paint(self, frame: NDArray[np.uint8]) -> tuple[Image.Image, Image.Image]:
        labels = self._predictor.segment(frame).byte().cpu().numpy()
        tinted = overlay(Image.fromarray(frame), labels, self._colors)
        mask = Image.fromarray(self._predictor.ids[labels])
        return mask, stack([tinted, self._legend(tinted.width)])


def write_predictions(export: Path, source: Path, out: Path) -> list[Path]:
    if source.is_file() and source.suffix.lower() in VIDEO_SUFFIXES:
        return [_write_video(_Painter(export), source, out / f"{source.stem}.overlay.mp4")]
    targets = _plan(source, out)
    painter = _Painter(export)
    written: list[Path] = []
    problems: list[str] = []
    for image, files in targets.items():
        try:
            pictures = painter.paint(read_upright(image))
        except InputError as error:
            problems += error.problems
            continue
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
        root, images = source, list_images(source, "**/*")
        if out.resolve().is_relative_to(source.resolve()):
            images = [each for each in images if not each.resolve().is_relative_to(out.resolve())]
    else:
        root, images = source.parent, [source] if source.suffix.lower() in IMAGE_SUFFIXES else []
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


def _write_video(painter: _Painter, source: Path, file: Path) -> Path:
    import av  # Its libraries are large, and trials never need them.

    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}")
    try:
        # The whitelist keeps a playlist that is named as a video from opening addresses.
        with (
            av.open(str(source.resolve()), options={"protocol_whitelist": "file"}) as reader,
            av.open(str(draft.resolve()), "w", format="mp4") as writer,
        ):
            if not reader.streams.video:
                raise InputError(f"{source}: holds no pictures. Give a video with some.")
            rate = reader.streams.video[0].guessed_rate or Fraction(25)
            stream = writer.add_stream("libx264", rate=rate, options={"preset": "veryfast"})
            stream.pix_fmt = "yuv420p"
            stream.codec_context.time_base = _TICK
            last = -1
            for number, frame in enumerate(reader.decode(video=0)):
                upright = np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)
                _, picture = painter.paint(np.ascontiguousarray(upright, np.uint8))
                if number == 0:
                    # H.264 needs even sides.
                    stream.width, stream.height = (side + side % 2 for side in picture.size)
                    start = frame.time or 0.0
                painted = av.VideoFrame.from_ndarray(np.asarray(picture), format="rgb24")
                # Recorders drop frames, so each keeps its own time.
                seconds = number / rate if frame.time is None else frame.time - start
                painted.pts = last = max(round(seconds / _TICK), last + 1)
                painted.time_base = _TICK
                writer.mux(stream.encode(painted))
            if last < 0:
                raise InputError(f"{source}: holds no pictures. Give a video with some.")
            writer.mux(stream.encode())
        publish(draft, file)
    except av.FFmpegError as error:
        raise InputError(f"{source}: not a whole video ({error}). Export it again.") from None
    finally:
        draft.unlink(missing_ok=True)
    return file
