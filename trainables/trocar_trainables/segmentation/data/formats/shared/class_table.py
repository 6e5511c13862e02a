"""Classes as a format declares them, and merging the declarations of several files."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trocar_trainables.segmentation.data.listing import (
    IGNORED,
    SemanticClass,
    folded,
    is_background,
)
from trocar_trainables.segmentation.data.settings import LARGEST_ID


@dataclass(frozen=True)
class Label:
    """A class as one file declares it."""

    name: str
    id: int | None = None
    color: str = ""
    group: str = ""


def marks_unlabelled(each: SemanticClass) -> bool:
    """Whether a class's name says that its pixels have no label."""
    name = folded(each.name).strip("_")
    # As id 0, "unlabelled" is what some tools call the background.
    return name in ("ignore", "ignored", "void") or (
        name in ("unlabeled", "unlabelled") and each.id > 0
    )


class ClassTable:
    """Classes, matched by name. Each keeps its id and colour unless an earlier one has taken it."""

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self._classes: dict[str, SemanticClass] = {}
        self._taken: set[int | str] = set()
        first: dict[str, Label] = {}
        for label in labels:
            first.setdefault(folded(label.name), label)
        self._wanted = {label.id for label in first.values()}
        for label in first.values():
            self.add(label)

    def __iter__(self) -> Iterator[SemanticClass]:
        return iter(sorted(self._classes.values(), key=lambda each: each.id))

    def __getitem__(self, name: str) -> SemanticClass:
        return self._classes[folded(name)]

    def add(self, label: Label) -> SemanticClass:
        """The class of this name, which is added if it is new."""
        if (key := folded(label.name)) not in self._classes:
            number, color = label.id, "" if label.color in self._taken else label.color
            if number is None or number in self._taken or not 0 <= number <= LARGEST_ID:
                used = self._taken | self._wanted
                number = next(n for n in itertools.count(1) if n not in used)
            # A table cannot hold control characters, nor a class without a name.
            name = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", label.name).split())
            name, groups = name or f"class {number}", (label.group,) if label.group else ()
            self._classes[key] = SemanticClass(number, name, groups, color)
            self._taken |= {number, color or number}
        return self._classes[key]

    def holds(self, label: Label) -> bool:
        """Whether a label that was added has kept its id and colour."""
        found = self[label.name]
        return label.id in (None, found.id) and label.color in ("", found.color)

    def background(self, color: str = "") -> SemanticClass:
        """The class of what nothing covers. If none is named so, it is added, as id 0 if free."""
        named = (each for each in self if is_background(each.name))
        return next(named, None) or self.add(Label("background", 0, color))

    def unlabelled(self) -> SemanticClass:
        """The class of pixels that neither train nor score, which is added if there is none."""
        return next(filter(marks_unlabelled, self), None) or self.add(Label("ignore", IGNORED))
