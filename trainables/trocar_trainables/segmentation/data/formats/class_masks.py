"""A mask for each class of a frame, in a folder or a file that is named after the class."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.black_and_white import (
    find_border,
    open_restored,
)
from trocar_trainables.segmentation.data.formats.shared.class_lists import find_class_lists
from trocar_trainables.segmentation.data.formats.shared.class_table import ClassTable, Label
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import (
    ROLE_WORDS,
    named_splits,
    words,
    written_words,
)
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.listing import folded, is_background
from trocar_trainables.segmentation.data.masks import BLACK
from trocar_trainables.support.wording import some

_KINDS = re.compile(
    r"\b(colou?r\w*|watershed|instances?|objects?|binary|parts?|types?|semantic|ids?|viz|vis"
    r"|visuali[sz]\w+|overlays?|previews?|anno|annotators?|raters?|experts?|old|new)\b|^[\d ]+$"
)
"""Names that tell several masks of the same things apart, and so are no classes."""
_FRAMES_TRIED = 20


@dataclass(frozen=True, slots=True)
class Layer:
    """The pixels of one class in one frame."""

    name: str
    file: Path
    id: int | None = None
    """The id that the file gives them. None means all that are not black."""


def find_layers(frames: Sequence[Path], masks: Sequence[Path]) -> dict[Path, list[Layer]]:
    """Each frame's masks, if their paths are the frame's path with a class's name put in."""
    if any("left" in words(frame.parent.name) for frame in frames):
        # Otherwise the masks of `right kidney` would be taken for those of the right camera.
        frames = [frame for frame in frames if "right" not in words(frame.parent.name)]
    by_words = {_key(_tokens(frame, ROLE_WORDS)): frame for frame in frames}
    # A place is how many words come before a class's name, and how many after it.
    options: dict[Path, dict[tuple[int, int], tuple[Path, str]]] = defaultdict(dict)
    named: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for mask in masks:
        # `left` says which camera took a frame, but here it may be part of `left kidney`.
        tokens = _tokens(mask, ROLE_WORDS - {"left"})
        key = _key(tokens)
        for start, end in itertools.combinations(range(len(key) + 1), 2):
            if frame := by_words.get(key[:start] + key[end:]):
                name, place = " ".join(tokens[start:end]), (start, len(key) - end)
                options[mask][place] = frame, name
                named[place][name] += 1
    # In `a_0_class1`, leaving out `0 class` also gives a frame's name. The right place fits the
    # most masks, with the fewest names.
    ranks = {place: (each.total(), -len(each), place) for place, each in named.items()}
    layers: dict[Path, list[Layer]] = defaultdict(list)
    for mask, found in options.items():
        frame, name = found[max(found, key=ranks.__getitem__)]
        layers[frame].append(Layer(name, mask))
    names = {folded(layer.name) for each in layers.values() for layer in each}
    return layers if len(names) > 1 and not all(map(named_splits, names)) else {}


def read_layers(
    folder: Folder,
    frames: Sequence[Path],
    layers: Mapping[Path, Sequence[Layer]],
    labels: Iterable[Label] = (),
) -> Reading:
    """A reading whose masks join each frame's layers. `labels` gives ids to some classes."""
    names = {folded(layer.name): layer.name for each in layers.values() for layer in each}
    kinds = [name for name in names if _KINDS.search(name)]
    if len(kinds) >= len(names) / 2 or _repeat_each_other(folder, layers):
        raise InputError(
            f"{folder.root}: frames have several kinds of mask ({some(names.values())}). Say which "
            "to use with --masks GLOB, as in --masks '*_watershed_mask.png'."
        )
    listed = [
        Label(
            names[key],
            label.id if each.has_ids or is_background(each.labels[0].name) else None,
            label.color,
        )
        for each in find_class_lists(folder)
        for label in each.labels
        if (key := " ".join(written_words(folded(label.name)))) in names
    ]
    found = (Label(names[key], 0 if is_background(key) else None) for key in sorted(names))
    table = ClassTable([*labels, *listed, *found])
    background, unlabelled = table.background().id, table.unlabelled().id
    if max(map(len, layers.values())) == 1:
        folder.notes.append(
            "No frame has masks of two classes. If a frame shows a class that it has no mask for, "
            "training takes that for background."
        )
    folder.used |= {layer.file for each in layers.values() for layer in each}
    places = {frame.parent for frame in layers}
    entries = [
        Entry(frame, functools.partial(_join, folder, layers[frame], table, background, unlabelled))
        if frame in layers
        else Entry(frame, None)
        for frame in frames
        if frame.parent in places
    ]
    title = "a mask for each class, which its path names"
    return Reading(title, entries, list(table), unlabelled="unknown", official_splits=False)


def _tokens(path: Path, dropped: frozenset[str]) -> list[str]:
    found = written_words(path.with_suffix("").as_posix())
    return [word for word in found if not dropped.issuperset(words(word))]


def _key(tokens: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(folded, tokens))


def _region(folder: Folder, layer: Layer) -> NDArray[np.bool_]:
    mask = open_restored(folder.root / layer.file)
    values = mask.values.ids or mask.values.colors
    if layer.id is not None:
        return np.array([value == str(layer.id) for value in values]).take(mask.places)
    return np.array([value not in ("0", BLACK) for value in values]).take(mask.places)


def _regions(folder: Folder, layers: Sequence[Layer]) -> list[tuple[str, NDArray[np.bool_]]]:
    regions = [(layer.name, _region(folder, layer)) for layer in layers]
    if len({region.shape for _, region in regions}) > 1:
        files = some([layer.file for layer in layers])
        raise InputError(f"{folder.root}: {files} differ in size. Export them at one size.")
    return regions


def _repeat_each_other(folder: Folder, layers: Mapping[Path, Sequence[Layer]]) -> bool:
    """Whether two names mostly cover the same pixels, as two annotators' masks would."""
    shared: Counter[tuple[str, str]] = Counter()
    either: Counter[tuple[str, str]] = Counter()
    for each in list(layers.values())[:: max(len(layers) // _FRAMES_TRIED, 1)]:
        for (one, first), (other, second) in itertools.combinations(_regions(folder, each), 2):
            shared[one, other] += int((first & second).sum())
            either[one, other] += int((first | second).sum())
    return any(shared[pair] > 0.7 * either[pair] for pair in either if len(set(pair)) == 2)


def _join(
    folder: Folder, layers: Sequence[Layer], table: ClassTable, background: int, unlabelled: int
) -> NDArray[np.uint16]:
    regions = [(table[name].id, region) for name, region in _regions(folder, layers)]
    ids = np.full(regions[0][1].shape, background, np.uint16)
    borders = [find_border(region) for _, region in regions]
    has_border = all(full for full, _ in borders) and any(thin for _, thin in borders)
    overlap = False
    for number, region in sorted(regions, key=lambda each: -int(each[1].sum())):
        if has_border:
            region[[0, -1]] = region[:, [0, -1]] = False
        if number != background:
            overlap = overlap or not np.isin(ids[region], (background, number)).all()
            ids[region] = number
    if has_border:
        ids[[0, -1]] = ids[:, [0, -1]] = unlabelled
        folder.remark("The masks' white border of one pixel is ignored", layers[0].file)
    if overlap:
        folder.remark("Where classes overlap, the smaller one is on top", layers[0].file)
    return ids
