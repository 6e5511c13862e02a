"""The values in mask files, the traces that tools leave there, and each value's class."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import open_image
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data import masks
from trocar_trainables.segmentation.data.importing.class_lists import by_place
from trocar_trainables.segmentation.data.importing.class_table import BACKGROUND, UNLABELLED, Label
from trocar_trainables.segmentation.data.importing.folder import Folder
from trocar_trainables.segmentation.data.importing.naming import words
from trocar_trainables.segmentation.data.listing import IGNORED, folded, is_background
from trocar_trainables.segmentation.data.masks import BLACK, VOC_VOID, WHITE, MaskValues, StoredMask
from trocar_trainables.segmentation.data.survey import merge_alike
from trocar_trainables.wording import some

Opener = Callable[[Path], StoredMask]

_MOST_VALUES = 256
_NOISE = 12
"""How far from black or white compression moves the level of a wide area, at most."""
_EVEN = 32
"""The most that the levels within a few pixels of one class differ after compression."""

Meaning = dict[str, Label]
"""The class of each id, in decimal, and of each colour."""
Found = dict[MaskValues, tuple[Label | None, ...]]
"""The class of each value of each mask. None for a value that a list lacks."""

_MOST_UNNAMED, _SMALL_IDS = 12, 40
"""More values than the first in one mask are taken for classes only if they are small ids."""
_PLAIN = {"0", BLACK, "255", WHITE}


@dataclass(frozen=True, slots=True)
class Scan:
    """What one mask holds."""

    values: MaskValues
    white_inside: bool
    """Whether any pixel off the outermost rows and columns is white, or has the id 255."""
    border: tuple[bool, bool]
    """See `find_border`."""


def scan_masks(files: Sequence[Path]) -> tuple[list[Scan], Opener]:
    """Scan every mask. Also returns how they were opened, which is `open_mask` if as they are."""
    shared = functools.cache(lambda scan: scan)  # Most scans are equal, so keep one of each.
    # Only all masks together can show that they are black and white under noise.
    are_blurred = functools.cache(lambda: _are_black_and_white(files))
    scans: list[Scan] = []
    problems: list[str] = []
    for file in progress(files, "Reading masks"):
        try:
            mask = (
                None if masks.is_jpeg(image := open_image(file)) else masks.open_mask(file, image)
            )
            if (not mask or _may_be_blurred(mask.values)) and are_blurred():
                restored = map(_thresholded, progress(files, "Restoring masks"))
                return [shared(_scan(each)) for each in restored], _thresholded
            scans.append(shared(_scan(mask or masks.open_mask(file, image))))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*merge_alike(problems))
    return scans, masks.open_mask


def open_restored(path: Path) -> StoredMask:
    """Open a mask that is known to show one class, and undo any blurring."""
    image = open_image(path)
    if not masks.is_jpeg(image) and not _may_be_blurred(
        (mask := masks.open_mask(path, image)).values
    ):
        return mask
    if masks.is_jpeg(image) and 2 * _NOISE < np.asarray(image.convert("L")).max() < 128:
        raise InputError(f"{path}: a JPEG mask that is not black and white. Export it as PNG.")
    return _thresholded(path)


def find_border(white: NDArray[np.bool_]) -> tuple[bool, bool]:
    """Whether a mask's outermost pixels are all white, and if so only one deep anywhere."""
    outer, inner = (
        each.size > 0 and bool(each[[0, -1]].all() and each[:, [0, -1]].all())
        for each in (white, white[1:-1, 1:-1])
    )
    return outer, outer and not inner


def _thresholded(path: Path) -> StoredMask:
    levels = np.asarray(open_image(path).convert("L"))
    return masks.open_mask(path, Image.fromarray(np.where(levels < 128, 0, 255).astype(np.uint8)))


def _may_be_blurred(values: MaskValues) -> bool:
    """Whether a lossless mask has the levels just below white that blurring leaves."""
    darkest = (min(bytes.fromhex(color[1:])) for color in values.colors)
    return len(values.colors) > 3 and any(255 - _EVEN < level < 255 for level in darkest)


def _are_black_and_white(files: Iterable[Path]) -> bool:
    """Noise changes from pixel to pixel. An even area of another level is a third class."""
    dark = bright = other = between = 0
    for image in map(open_image, files):
        levels = np.asarray(image.convert("L"))
        bright += int((levels >= 128).sum())
        dark += int((levels < 128).sum())
        between += int(((levels >= _EVEN) & (levels <= 255 - _EVEN)).sum())
        low, high = minimum_filter(levels, 3), maximum_filter(levels, 3)
        other += int(((low >= _NOISE) & (high <= 255 - _NOISE) & (high - low <= _EVEN)).sum())
        # Ids such as 1 and 2 are as dark as noise, but exactly even. Black itself may have moved.
        exact = np.bincount(low[low == high], minlength=256)
        other += sum(int(end.sum() - max(end)) for end in (exact[:_NOISE], exact[-_NOISE:]))
        if image.mode != "L":
            other += int((np.asarray(image.convert("HSV"))[..., 1:].min(axis=2) > 2 * _EVEN).sum())
    return other < 0.02 * min(dark, bright) and between < 0.2 * (dark + bright)


def _scan(mask: StoredMask) -> Scan:
    values = mask.values
    own, white = (values.colors, WHITE) if WHITE in values.colors else (values.ids, "255")
    is_white = mask.places == own.index(white) if white in own else np.zeros((1, 1), np.bool_)
    if len(values.ids or values.colors) > _MOST_VALUES:
        raise _too_many_values(mask.path)
    return Scan(values, bool(is_white[1:-1, 1:-1].any()), find_border(is_white))


def _too_many_values(file: Path) -> InputError:
    return InputError(
        f"{file}: the masks hold too many different values for classes. If they were scaled, "
        "smoothed or once saved as JPEG, export them again without that. If these files are not "
        "the masks, say which are with --masks GLOB. If each value is a class, list them all "
        "with --classes FILE."
    )


def find_meaning(
    folder: Folder, scans: Mapping[Path, Scan], lists: Mapping[Path, Sequence[Label]]
) -> tuple[list[Label], Found]:
    """The classes of some masks, by the list that fits them best or else one for each value."""
    held = Counter(scan.values for scan in scans.values())
    ways = [
        (is_declared, -sum(None in each for each in found.values()), path, meaning, found)
        for path, labels in lists.items()
        for is_declared, meaning in _meanings(folder, path, labels, held)
        if (found := _read(held, meaning))
    ]
    top = max((way[:2] for way in ways), default=None)
    best = [way[2:] for way in ways if way[:2] == top]
    names = [[e and folded(e.name) for own in found.values() for e in own] for *_, found in best]
    if folder.options.same_class and any(None in each or each != names[0] for each in names):
        best = []  # The names do not matter.
    elif any(each != names[0] for each in names):
        raise InputError(
            f"{folder.root}: {some(dict.fromkeys(path for path, *_ in best))} can name the values "
            f"of {next(iter(scans))} in more than one way. Give --classes FILE, with a line such "
            "as `1 liver` for each value. In a list of names only, put `background` first."
        )
    if best:
        folder.remarks["Took the classes from"] += [path for path, *_ in best]
        return [label for _, meaning, _ in best for label in meaning.values()], best[0][2]
    if folder.options.classes and not ways:
        raise InputError(f"--classes {folder.options.classes} lacks the masks' values. Add them.")
    why = "name the masks' values only in part" if ways else "have none of the masks' values"
    folder.remarks[f"Did not use lists that {why}"] += lists
    meaning = _unnamed(folder, scans)
    return list(meaning.values()), _read(held, meaning)


def _read(held: Mapping[MaskValues, int], meaning: Meaning) -> Found:
    """Grey levels and palettes can hold ids or colours, which is decided as training does."""
    order = {label: IGNORED if label.is_ignored else n for n, label in enumerate(meaning.values())}
    labels = {value: order[label] for value, label in meaning.items()}
    usual = masks.usual_readings(held, labels)
    return {values: tuple(map(meaning.get, values.read(labels, usual))) for values in held}


def _meanings(
    folder: Folder, path: Path, labels: Sequence[Label], held: Collection[MaskValues]
) -> list[tuple[bool, Meaning]]:
    """The ways in which a list can fit the masks, and whether the list declares each."""
    values = {value for each in held for own in each.readings().values() for value in own}
    declared: Meaning = {}
    for label, key in itertools.product(labels, ("id", "color")):
        value = str(getattr(label, key))
        if value not in ("None", "") and declared.setdefault(value, label).name != label.name:
            raise folder.fault(path, f"{value} stands for two classes. Give each its own.")
    colors = {color for each in held for color in each.colors}
    if colors - _PLAIN and colors - _PLAIN <= declared.keys():  # Greys could be taken for ids.
        declared = {value: label for value, label in declared.items() if value.startswith("#")}
    things = [label for label in labels if label.is_thing]
    if colors == {BLACK, WHITE} and len(things) == 1 and things[0].color != BLACK:
        return [(True, _completed({WHITE: things[0]}, labels))]
    marks = (values - _PLAIN) or values
    if not marks.isdisjoint(declared):
        return [(True, _completed(declared, labels))]
    if any(label.id is not None for label in labels):
        return []
    # A name's place is its value only where the list declares none that the masks hold.
    from_zero = any(is_background(each.name) or each.color == BLACK for each in labels)
    numbered = (by_place(labels, first) for first in ([0] if from_zero else [0, 1]))
    ways = [{str(label.id): label for label in each} for each in numbered]
    return [(False, _completed(way, ())) for way in ways if not marks.isdisjoint(way)]


def _completed(meaning: Meaning, labels: Sequence[Label]) -> Meaning:
    """With what lists leave unsaid: black is the background, and white is unlabelled."""
    named = next((e for e in (*labels, *meaning.values()) if is_background(e.name)), None)
    in_color = any(value.startswith("#") for value in meaning)
    added = replace(BACKGROUND, color=BLACK if in_color else "")
    background = named or meaning.get(added.color or "0", added)
    unsaid = {VOC_VOID: UNLABELLED}
    if not named or not (named.id or named.color) or named.color == BLACK:
        unsaid |= dict.fromkeys(("0", BLACK), background)
    if meaning.keys().isdisjoint(("255", WHITE)):
        unsaid |= dict.fromkeys(("255", WHITE), UNLABELLED)
    return meaning | {value: label for value, label in unsaid.items() if value not in meaning}


def _unnamed(folder: Folder, scans: Mapping[Path, Scan]) -> Meaning:
    held, same_class = {scan.values for scan in scans.values()}, folder.options.same_class
    for file, own in ((file, scan.values) for file, scan in scans.items() if not same_class):
        is_crowded = len(own.ids or own.colors) > _MOST_UNNAMED
        if is_crowded and not (own.ids and int(own.ids[-2]) < _SMALL_IDS):
            raise _too_many_values(folder.root / file)
    colors = sorted({color for each in held for color in each.colors})
    by_color = not all(each.ids for each in held) or _palettes_are_renumbered(held)
    ids = sorted({int(value) for each in held for value in each.ids})
    if by_color:  # A palette's greys are the ids.
        ids = [int(color[1:3], 16) for color in colors if all(map(masks.is_grey, colors))]
        numbered = zip(ids or range(len(colors)), colors, strict=True)
        meaning = {color: Label(f"class {n}", n, color) for n, color in numbered}
    else:
        meaning = {str(n): Label(f"class {n}", n) for n in ids}
    # What the masks that have white inside them hold, besides black.
    marked = {frozenset(s.values.ids) - {"0"} for s in scans.values() if s.white_inside}
    # Beside small ids, 255 marks unlabelled pixels. In 0/255 or 0/127/255, it is a class.
    may_be_void = len(ids) > 2 and ids[-1] == 255 and ids[-2] < max(_SMALL_IDS, 3 * len(ids))
    is_apart = may_be_void and marked == {frozenset({"255"})}
    are_counted = any({"instance", "instances"} & set(words(str(path))) for path in scans)
    if not same_class and (is_apart or (are_counted and len(ids) > 2)):
        raise InputError(
            f"{folder.root}: masks such as {next(iter(scans))} hold {some(ids)}, which may all "
            "mark one class. If so, give --same-class. Otherwise list the classes with --classes "
            "FILE; 255 is ignored if it is not there."
        )
    # White that never leaves the masks' outermost pixels is a line that a tool drew.
    if (may_be_void and not is_apart) or not marked:
        meaning |= dict.fromkeys(("255", WHITE), UNLABELLED)
    return meaning | {VOC_VOID: UNLABELLED}


def _palettes_are_renumbered(held: set[MaskValues]) -> bool:
    """Image optimisers number each palette anew from 0, and then only the colours mean anything."""
    shown = defaultdict(set)
    for values in (each for each in held if each.storage == "palette"):
        if not values.colors or int(values.ids[-1]) >= len(values.ids):
            return False
        for index, color in zip(values.ids, values.colors, strict=True):
            shown[index].add(color)
    return any(len(colors) > 1 for colors in shown.values())
