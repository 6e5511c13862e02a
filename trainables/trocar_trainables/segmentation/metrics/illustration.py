"""Pictures and figures about one validation pass, for MLflow and the report."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.inference.overlays import (
    LINE,
    class_colors,
    font,
    legend,
    overlay,
    stack,
)
from trocar_trainables.segmentation.inference.predictor import likeliest, scale_logits
from trocar_trainables.segmentation.metrics.validation import Validation

_FRAMES_SHOWN = 3
_PANEL_WIDTH = 288
_GAP = 4


def write_illustrations(
    directory: Path,
    dataset: Dataset,
    validation: Validation,
    iou: NDArray[np.float64],
    segment: Callable[[Sequence[int]], Iterable[tuple[Tensor, Tensor, Tensor]]],
) -> None:
    """`segment` gives the frame, truth and logits of each validation frame that it is asked for."""
    frames, facts, scores = dataset.frames("val"), dataset.facts("val"), validation.frame_miou
    labelled = [row for row in range(len(frames)) if any(facts[row].pixels)]
    # Blank frames would always be the worst, and show nothing about the model.
    rows = [row for row in labelled if not facts[row].blank] or labelled
    ranked = sorted(rows, key=lambda row: scores[row])
    sheets = {
        "overlays": rows[:: max(len(rows) // _FRAMES_SHOWN, 1)][:_FRAMES_SHOWN],
        "best_frames": ranked[::-1][:_FRAMES_SHOWN],
        "worst_frames": ranked[:_FRAMES_SHOWN],
    }
    shown = sorted({row for sheet in sheets.values() for row in sheet})
    colors = class_colors(dataset.classes)
    strips = {
        row: _strip(*tensors, colors, f"{frames[row].image.name}, mIoU {scores[row]:.2f}")
        for row, tensors in zip(shown, segment(shown), strict=True)
    }
    key = legend(dataset.names, colors, strips[shown[0]].width)
    for name, sheet in sheets.items():
        picture = stack([*(strips[row] for row in sheet), key])
        picture.save(directory / f"{name}.png", compress_level=1)

    pixels = dataset.pixels("train").sum(axis=0)
    details = {
        "classes": dataset.names,
        "frequency": (pixels / pixels.sum()).tolist(),
        "iou": [None if np.isnan(each) else each for each in iou],
        "confusion": validation.confusion.tolist(),
    }
    (directory / "details.json").write_text(json.dumps(details))


def _strip(
    frame: Tensor, truth: Tensor, logits: Tensor, colors: list[str], title: str
) -> Image.Image:
    """The frame as the network saw it, its truth and its prediction, side by side."""
    size = (_PANEL_WIDTH, max(round(_PANEL_WIDTH * truth.shape[0] / truth.shape[1]), 1))
    image = Image.fromarray(frame.cpu().numpy()).resize(size, Image.Resampling.BILINEAR)
    true = Image.fromarray(truth.cpu().numpy()).resize(size, Image.Resampling.NEAREST)
    predicted = likeliest(scale_logits(logits, size[::-1])).byte().cpu().numpy()
    panels = (
        (title, image),
        ("truth", overlay(image, np.asarray(true), colors)),
        ("prediction", overlay(image, predicted, colors)),
    )
    strip = Image.new("RGB", (3 * (size[0] + _GAP) - _GAP, size[1] + LINE), "white")
    for column, (caption, panel) in enumerate(panels):
        heading = Image.new("RGB", (size[0], LINE), "white")
        # A long file name loses its start, which frames of one video share anyway.
        start = min(2, size[0] - font().getlength(caption))
        ImageDraw.Draw(heading).text((start, 3), caption, "black", font())
        strip.paste(stack([heading, panel]), (column * (size[0] + _GAP), 0))
    return strip
