"""Configurations as rows of numbers, whose dot products say how alike they are."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trocar_spaces.tree import Choice, Choices, Dimension, Label, Node, Range, dimensions

Floats = NDArray[np.float64]

_WAVES = np.arange(1, 7)
_AMPLITUDES = _WAVES**-1.25
"""A range is a sum of cosines. Quick ones are unlikely, so that a trend is learnt before a peak."""


def position(node: Range, value: Label) -> float:
    """The inverse of `Range.at`."""
    assert isinstance(value, int | float)
    if node.integer:
        return (value - node.low + 0.5) / (node.high - node.low + 1)
    if node.log:
        return math.log(value / node.low) / math.log(node.high / node.low)
    return (value - node.low) / (node.high - node.low)


def _waves(positions: Floats) -> Floats:
    waves = np.cos(np.pi * np.outer(positions, _WAVES)) * _AMPLITUDES
    # Unscaled, the ends of a range would seem the most uncertain, and draw the search to corners.
    scaled: Floats = waves / np.linalg.norm(waves, axis=1, keepdims=True)
    return scaled


def _options(node: Choice) -> Floats:
    """A row for each option. Numbers resemble their neighbours, and names resemble nothing."""
    size = len(node.options)
    if size > 2 and all(type(label) in (int, float) for label in node.options):
        return _waves((np.argsort(np.argsort(np.array(list(node.options)))) + 0.5) / size)
    return np.eye(size) - 1 / size


def _numbers(node: Choice, labels: Sequence[Label]) -> list[int]:
    numbers = {label: number for number, label in enumerate(node.options)}
    return [numbers[label] for label in labels]


class Encoding:
    """Each dimension has its own columns, in which a value is a vector of length 1 at most.

    Its last column marks a value that is absent: inactive, or from outside this space.
    """

    def __init__(self, tree: Node) -> None:
        self._dimensions = [node for node, _ in dimensions(tree)]
        self._options = {n.name: _options(n) for n in self._dimensions if isinstance(n, Choice)}
        widths = [self._block(node, []).shape[1] for node in self._dimensions]
        self.owners = np.repeat(np.arange(len(widths)), widths)
        """For each column, the number of its dimension."""

    def encode(self, configurations: Sequence[Choices]) -> Floats:
        """[configurations, columns]"""
        return np.hstack([self._block(node, configurations) for node in self._dimensions])

    def places(self, configurations: Sequence[Choices]) -> Floats:
        """[configurations, dimensions]. A range spans 1, and any other difference is at least 1."""
        found = np.full((len(configurations), len(self._dimensions)), -1.0)
        for column, node in enumerate(self._dimensions):
            rows = [row for row, choices in enumerate(configurations) if node.name in choices]
            values = [configurations[row][node.name] for row in rows]
            if isinstance(node, Range):
                found[rows, column] = [position(node, value) for value in values]
            else:
                found[rows, column] = _numbers(node, values)
        return found

    def _block(self, node: Dimension, configurations: Sequence[Choices]) -> Floats:
        present = np.array([node.name in choices for choices in configurations], dtype=bool)
        values = [choices[node.name] for choices in configurations if node.name in choices]
        if isinstance(node, Range):
            rows = _waves(np.array([position(node, value) for value in values]))
        else:
            rows = self._options[node.name][_numbers(node, values)]
        block = np.zeros((len(configurations), rows.shape[1] + 1))
        block[present, :-1] = rows
        block[~present, -1] = 0.5
        return block
