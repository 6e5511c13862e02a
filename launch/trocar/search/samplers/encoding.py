"""Configurations as arrays, so that hundreds of candidates are made and rated at once.

A *point* has one number for each dimension: the position in a range, from 0 to 1, or the index of
an option. NaN marks a dimension that is inactive or unknown. *Features* are what the Gaussian
process reads: the dot product of two rows of them says how alike two configurations are.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from trocar.search.samplers.gaussian_process import Inputs
from trocar.search.scores import Floats
from trocar_spaces.tree import Choice, Choices, Label, Node, Range, dimensions

_FREQUENCIES = np.array([0.7, 1.6, 3, 5])
"""A parameter's effect is a line plus waves, with this many half periods over its range."""
_AMPLITUDES = (1 / _FREQUENCIES) / np.linalg.norm(1 / _FREQUENCIES)
"""Slow waves weigh the most, so that a trend is learnt before a peak."""
_SLOPE = 0.55
"""The weight of the line, which carries a trend on to the end of the range."""


def _waves(positions: Floats) -> Floats:
    angles = np.outer(positions - 0.5, np.pi * _FREQUENCIES)
    line = _SLOPE * (2 * positions - 1)
    return np.column_stack([line, np.cos(angles) * _AMPLITUDES, np.sin(angles) * _AMPLITUDES])


def _option_features(node: Choice) -> Floats:
    """A row for each option. Numbers resemble their neighbours, and names resemble nothing."""
    size = len(node.options)
    if size > 2 and all(type(label) in (int, float) for label in node.options):
        return _waves((np.argsort(np.argsort(np.array(list(node.options)))) + 0.5) / size)
    return np.eye(size) - 1 / size


class Encoding:
    """Converts between the choices, the points and the features of one tree."""

    def __init__(self, tree: Node) -> None:
        self._nodes = nodes = [node for node, _ in dimensions(tree)]
        self._labels = {i: list(n.options) for i, n in enumerate(nodes) if isinstance(n, Choice)}
        self._options = {
            i: _option_features(n) for i, n in enumerate(nodes) if isinstance(n, Choice)
        }
        columns = {node.name: column for column, node in enumerate(nodes)}
        self._conditions = [
            (columns[node.name], columns[name], self._labels[columns[name]].index(label))
            for node, under in dimensions(tree)
            for name, label in under.items()
        ]
        self.is_range = np.array([isinstance(node, Range) for node in nodes])
        self._sizes = np.array([len(self._labels.get(i, ())) for i in range(len(nodes))])
        self._exact: dict[tuple[int, float], Label] = {}
        """The value behind each position that was encoded, which `Range.at` would round."""
        self.owners = np.repeat(
            np.arange(len(nodes)), [block.shape[1] for block in self._blocks(self.points([]))]
        )
        """For each column of the features, the index of its dimension."""

    def points(self, configurations: Sequence[Choices]) -> Floats:
        """[configurations, dimensions]"""
        found = np.full((len(configurations), len(self._nodes)), np.nan)
        for row, choices in enumerate(configurations):
            for column, node in enumerate(self._nodes):
                if node.name not in choices:
                    continue
                value = choices[node.name]
                if isinstance(node, Range):
                    found[row, column] = place = node.centre(cast(float, value))
                    self._exact[column, place] = value
                else:
                    found[row, column] = self._labels[column].index(value)
        return found

    def choices(self, point: Floats) -> Choices:
        """The inverse of `points`, for one."""
        return {
            node.name: self._exact.get((column, place), node.at(place))
            if isinstance(node, Range)
            else self._labels[column][int(place)]
            for column, (node, place) in enumerate(zip(self._nodes, point.tolist(), strict=True))
            if not math.isnan(place)
        }

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Uniform points, with a value in every dimension. `snap` makes them configurations."""
        drawn = rng.random((count, len(self._nodes)))
        return np.where(self.is_range, drawn, drawn * self._sizes // 1)

    def snap(self, points: Floats) -> Floats:
        """The nearest configurations: within the ranges, on their steps, NaN if inactive."""
        points = np.where(self.is_range, points.clip(0, 1), points)
        for column, node in enumerate(self._nodes):
            if isinstance(node, Range) and node.step:
                points[:, column] = [node.centre(node.at(p)) for p in points[:, column].tolist()]
        for column, parent, option in self._conditions:
            points[points[:, parent] != option, column] = np.nan
        return points

    def inputs(self, points: Floats) -> Inputs:
        """Each dimension has its own columns of the features, a vector of length about 1.

        The one trend is how near a point is to the ends of the ranges: 0 for the average point.
        """
        squares = (2 * points[:, self.is_range] - 1) ** 2 - 1 / 3
        extremeness = 4 * np.nansum(squares, axis=1) / math.sqrt(max(squares.shape[1], 1))
        return Inputs(np.hstack(self._blocks(points)), extremeness[:, None])

    def _blocks(self, points: Floats) -> list[Floats]:
        """The features of each dimension. The last column of each marks an absent value."""
        absent, blocks = np.isnan(points), []
        for column, places in enumerate(np.where(absent, 0, points).T):
            options = self._options.get(column)
            rows = _waves(places) if options is None else options[places.astype(int)]
            missing = absent[:, column, None]
            blocks.append(np.hstack([rows * ~missing, 0.5 * missing]))
        return blocks
