"""Classes as files declare them, joined by name into one table."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from trocar_trainables.segmentation.data.listing import SemanticClass, folded, is_background
from trocar_trainables.segmentation.data.masks import BLACK
from trocar_trainables.segmentation.data.settings import LARGEST_ID


@dataclass(frozen=True)
class Label:
    """A class as one file declares it."""

    name: str
    id: int | None = None
    color: str = ""
    group: str = ""

    @property
    def is_ignored(self) -> bool:
        name = folded(self.name).strip("_")
        # With id 0 or in black, "unlabelled" is what some tools call the background.
        if name in ("unlabeled", "unlabelled"):
            return self.id != 0 and self.color != BLACK
        return name in ("ignore", "ignored", "void")

    @property
    def is_thing(self) -> bool:
        return not (self.is_ignored or is_background(self.name))


BACKGROUND, UNLABELLED = Label("background", 0), Label("ignore", 255)


class ClassTable:
    """Each class keeps its id and colour, unless an earlier one has taken it."""

    def __init__(self, labels: Iterable[Label], same_class: bool, black: str = "") -> None:
        """`same_class` joins all things. If no name says `background`, that is `black`."""
        first: dict[str, Label] = {}
        for label in [*labels, UNLABELLED]:
            first.setdefault(folded(label.name), label)
        name = next(filter(is_background, first), folded(black) or BACKGROUND.name)
        first.setdefault(name, BACKGROUND)
        things = [key for key, label in first.items() if label.is_thing and key != name]
        if same_class and len(things) > 1:
            first |= dict.fromkeys(things, Label("foreground"))
        wanted = {label.id for label in first.values()}
        taken: set[int | str | None] = {None}
        made: dict[Label, SemanticClass] = {}
        for label in dict.fromkeys(first.values()):
            number = label.id
            if number is None or number in taken or not 0 <= number <= LARGEST_ID:
                free = itertools.count(0 if label is first[name] else 1)
                number = next(n for n in free if n not in taken and n not in wanted)
            # A table cannot hold control characters, nor a class without a name.
            text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", label.name).split())
            color = "" if label.color in taken else label.color
            groups = (label.group,) if label.group else ()
            made[label] = SemanticClass(number, text or f"class {number}", groups, color)
            taken |= {number, color}
        self.ids = {key: made[label].id for key, label in first.items()}
        """The id of each folded name."""
        self.background, self.unlabelled = self.ids[name], self.ids[UNLABELLED.name]
        self.ids |= {key: self.unlabelled for key, label in first.items() if label.is_ignored}
        kept = (each for label, each in made.items() if not label.is_ignored)
        self.classes = sorted(kept, key=lambda each: each.id)
