"""Configurations as arrays, so that hundreds of candidates are made and rated at once.

A *point* has one number for each dimension: the position in a range or among the options, from 0
to 1. NaN marks a dimension that is inactive or unknown. *Features* are what the Gaussian process
reads: the dot product of two rows of them says how alike two configurations are.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from trocar.search.scores import Floats
from trocar_spaces.tree import Choice, Choices, Dimension, Label, Node, Range, dimensions

_FREQUENCIES = np.array([0.7, 1.6, 3, 5])
"""A number's effect is a line plus waves, with this many half periods over its range."""


def has_order(node: Dimension) -> bool:
    """Whether it is a choice among three or more numbers."""
    labels = node.options if isinstance(node, Choice) else ()
    return len(labels) > 2 and all(type(label) in (int, float) for label in labels)


class Encoding:
    """Converts between the choices, the points and the features of one tree."""

    def __init__(self, tree: Node) -> None:
        self._nodes = nodes = [node for node, _ in dimensions(tree)]
        self._labels: dict[int, list[Any]] = {
            i: sorted(cast(Any, node.options)) if has_order(node) else list(node.options)
            for i, node in enumerate(nodes)
            if isinstance(node, Choice)
        }
        self.options = np.array([len(self._labels.get(i, ())) for i in range(len(nodes))])
        """How many each dimension has; 0 for a range."""
        self.is_number = np.array([isinstance(n, Range) or has_order(n) for n in nodes])
        columns = {node.name: column for column, node in enumerate(nodes)}
        self._conditions = [
            (columns[node.name], columns[name], self._place(columns[name], label))
            for node, under in dimensions(tree)
            for name, label in under.items()
        ]
        self._exact: dict[tuple[int, float], Label] = {}
        """The value behind each position that was encoded, which `Range.at` would round."""

        self._numbers, names = np.flatnonzero(self.is_number), np.flatnonzero(~self.is_number)
        self._names = names.repeat(self.options[names])
        self._name_places = [self._place(i, x) for i in names.tolist() for x in self._labels[i]]
        waves = np.tile(self._numbers.repeat(len(_FREQUENCIES)), 2)
        self.owners = np.concatenate([waves, self._numbers, self._names, range(len(nodes))])
        """For each column of the features, the index of its dimension."""
        self.roughness = np.zeros(len(self.owners))
        """For each column of the features, the log of its frequency over the lowest."""
        self.roughness[: len(waves)] = np.resize(np.log(_FREQUENCIES / _FREQUENCIES[0]), len(waves))

    def points(self, configurations: Sequence[Choices]) -> Floats:
        """[configurations, dimensions]"""
        found = np.full((len(configurations), len(self._nodes)), np.nan)
        for row, choices in enumerate(configurations):
            for column, node in enumerate(self._nodes):
                if node.name in choices:
                    found[row, column] = place = self._place(column, choices[node.name])
                    self._exact[column, place] = choices[node.name]
        return found

    def choices(self, point: Floats) -> Choices:
        """The inverse of `points`, for one."""
        return {
            node.name: self._exact.get((column, place), node.at(place))
            if isinstance(node, Range)
            else self._labels[column][int(place * self.options[column])]
            for column, (node, place) in enumerate(zip(self._nodes, point.tolist(), strict=True))
            if not math.isnan(place)
        }

    def snap(self, points: Floats) -> Floats:
        """The nearest configurations: within the ranges, on their steps, NaN if inactive."""
        points, sizes = points.clip(0, 1), np.maximum(self.options, 1)
        places = (np.minimum(points * sizes // 1, sizes - 1) + 0.5) / sizes
        points = np.where(self.options, places, points)
        for column, node in enumerate(self._nodes):
            if isinstance(node, Range) and node.step:
                points[:, column] = [node.centre(node.at(p)) for p in points[:, column].tolist()]
        for column, parent, place in self._conditions:
            points[points[:, parent] != place, column] = np.nan
        return points

    def features(self, points: Floats) -> Floats:
        """Waves and a line for each number, a mark for each name, and one for each absence."""
        present = ~np.isnan(points)
        offsets = np.nan_to_num(points[:, self._numbers] - 0.5)
        angles = np.kron(offsets, np.pi * _FREQUENCIES)
        marks = (points[:, self._names] == self._name_places) - 1 / self.options[self._names]
        columns = np.hstack([np.cos(angles), np.sin(angles), offsets, marks])
        columns *= present[:, self.owners[: columns.shape[1]]]
        return np.hstack([columns, ~present / 2])

    def extremeness(self, points: Floats) -> Floats:
        """How near each point is to the ends of the ranges. Random points have 0 ± 1."""
        squares = np.nan_to_num((2 * points[:, self._numbers] - 1) ** 2 - 1 / 3)
        found: Floats = squares.sum(axis=1) / math.sqrt(4 / 45 * max(len(self._numbers), 1))
        return found

    def _place(self, column: int, value: Label) -> float:
        if isinstance(node := self._nodes[column], Range):
            return node.centre(cast(float, value))
        return (self._labels[column].index(value) + 0.5) / len(node.options)
