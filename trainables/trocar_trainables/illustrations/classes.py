"""`details.json`: each class's score beside its frequency, and the confusion matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from trocar_trainables.illustrations.drawing import ACCENT, FAINT, chart, label
from trocar_trainables.illustrations.items import Illustration, PictureTable

_ROW_INCHES = 0.26


def class_illustrations(details: dict[str, Any]) -> Iterator[Illustration]:
    """`details` holds `classes`, `frequency`, `iou` and `confusion`, each a list by class."""
    names, counts = details["classes"], np.array(details["confusion"], float)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    yield _iou_beside_frequency(names, details["frequency"], details["iou"])
    yield _confusion(names, shares)
    rows = []
    for index, (name, frequency, iou) in enumerate(
        zip(names, details["frequency"], details["iou"], strict=True)
    ):
        errors = np.where(np.arange(len(names)) == index, 0, shares[index])
        worst = f"{names[errors.argmax()]} ({errors.max():.0%})" if errors.max() >= 0.005 else ""
        rows.append([name, "" if iou is None else float(iou), f"{100 * frequency:.3g}%", worst])
    columns = ["class", "IoU", "share of training pixels", "most often taken for"]
    yield PictureTable("Scores by class", columns, rows)


@chart("IoU and frequency of each class")
def _iou_beside_frequency(
    names: list[str], frequency: list[float], iou: list[float | None]
) -> Figure:
    """A row for each class, the commonest first, so that no name overprints another."""
    order = np.argsort(-np.array(frequency), kind="stable")
    rows = np.arange(len(names))
    figure = Figure((7.2, 1 + _ROW_INCHES * max(len(names), 6)))
    scores, shares = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    bars = scores.barh(rows, [iou[index] or 0 for index in order], color=ACCENT)
    texts = ["not labelled" if iou[index] is None else f"{iou[index]:.2f}" for index in order]
    scores.bar_label(bars, texts, padding=3, size=9)
    scores.set(xlabel="IoU", xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(len(names) - 0.4, -0.6))
    scores.set_yticks(rows, [label(names[index], 36) for index in order])
    shares.barh(rows, [frequency[index] for index in order], color=FAINT, log=True)
    shares.set_xlabel("share of training pixels")
    shares.tick_params(left=False)
    shares.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    shares.xaxis.set_minor_formatter(NullFormatter())
    return figure


@chart("Confusion, in % of each true class")
def _confusion(names: list[str], shares: np.ndarray) -> Figure:
    """The figure grows with the number of classes, so that its text keeps its size."""
    texts, centres = [label(name, 36) for name in names], np.arange(len(names)) + 0.5
    side = 0.8 + 0.065 * max(map(len, texts)) + max(1.15 * _ROW_INCHES * len(names), 2.6)
    figure = Figure((side, side - 0.4))
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.pcolormesh(shares, cmap="GnBu", vmin=0, vmax=1)
    axes.set_xticks(centres, texts, rotation=45, ha="right", rotation_mode="anchor", size=9)
    axes.set_yticks(centres, texts, size=9)
    axes.invert_yaxis()
    for row, column in np.argwhere(shares >= 0.01):
        share = shares[row, column]
        style = {"ha": "center", "va": "center", "color": "white" if share > 0.6 else "black"}
        axes.text(centres[column], centres[row], f"{100 * share:.0f}", style, size=9)
    return figure
