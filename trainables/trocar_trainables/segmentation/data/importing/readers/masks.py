"""Frames and masks that are paired by their names, in any arrangement of folders.

This covers CamVid, EndoVis 2018, Kvasir-SEG and Roboflow's masks, among many others. A frame may
also have a mask for each class, in a folder or a file that is named after the class: a layer.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.importing import naming, pairing, shapes
from trocar_trainables.segmentation.data.importing.class_lists import by_place, find_class_lists
from trocar_trainables.segmentation.data.importing.class_table import UNLABELLED, Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.meanings import find_border, open_restored
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.segmentation.data.masks import BLACK
from trocar_trainables.wording import some

_THINGS = re.compile(
    "liver|colon|stomach|spleen|pancreas|ureter|kidney|bladder|intestin|bowel|uterus"
    "|arter|vein|duct|gland|wall|fat|tumou?r|instrument|tool|grasper|hook|forceps|scissors|needle"
)
"""Parts of a file's name that may tell what its mask shows."""
_MASKS_TRIED = 20

Layers = Mapping[Path, list[shapes.Shape]]

_KINDS = re.compile(
    r"\b(colou?r\w*|watershed|instances?|objects?|binary|parts?|types?|semantic|ids?|viz|vis"
    r"|visuali[sz]\w+|overlays?|previews?|anno|annotators?|raters?|experts?|old|new)\b|^[\d ]+$"
)
"""Names that tell several masks of the same things apart, and so are no classes."""
_FRAMES_TRIED = 20


def read(folder: Folder) -> Reading:
    """This is the last reader, so it refuses what it cannot read."""
    sides = frames, masks = pairing.frames_and_masks(folder)
    groups = pairing.grouped_by_name(folder, sides)
    if (pairs := pairing.count_pairs(groups)) < len(masks):
        layers = _find_layers(folder, frames, masks)
        joined = sum(map(len, layers.values()))
        if pairs < joined and (folder.options.images or joined == len(masks)):
            return read_layers(folder, layers)
    if not any(map(all, groups)):
        counts = Counter(path.parent for path in folder.images).most_common()
        held = some([f"{Path(place, '*')} ({count:,})" for place, count in counts], 4)
        raise InputError(
            *folder.all_notes(),
            f"{folder.root}: found no frame with a mask. Its images are {held or 'missing'}. A "
            "mask must have its frame's name. Say which files are which with --images GLOB and "
            "--masks GLOB, as in --images 'photos/*' --masks 'drawn/*'.",
        )
    entries = pairing.paired(folder, groups)
    if not folder.options.same_class:
        _refuse_organ_folders(folder, [found[0] for owners, found in groups if owners and found])
    from_roboflow = any(".rf." in entry.image.name for entry in entries)
    title = "Roboflow's export of masks" if from_roboflow else "frames and masks, paired by name"
    return Reading(title, entries, unlisted="", official_splits=from_roboflow)


def _refuse_organ_folders(folder: Folder, masks: Sequence[Path]) -> None:
    """Where each folder marks only its own organ, black is "not this organ", not background."""
    pattern = folder.options.video_pattern
    places: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for mask in masks:
        video = naming.video_in(mask, pattern) if pattern else ""
        things = (f"{word}*" for word in naming.words(mask.stem) if _THINGS.search(word))
        folders = (part for part in mask.parts[:-1] if part != video and _may_name_class(part))
        places[*folders, *things].append(mask)
    subjects = {re.sub(r"(?i)(?<!class|organ)\d+", "", "/".join(place)) for place in places}
    if len(subjects) > 1 and all(_mark_one_class(folder, each) for each in places.values()):
        names = ["/".join(place) for place in places if place]
        raise InputError(
            f"{folder.root}: {some(names, 20)} each have their own frames, and masks of one class. "
            "If that is another class in each, a mask's black hides the other classes, and they "
            f"cannot be joined. Run init on one folder, or pick one as in --images {names[0]!r}. "
            "If all mark the same class, give --same-class. If they are videos, give "
            "--video-pattern."
        )


def _may_name_class(name: str) -> bool:
    is_plain = all(naming.is_plain(w) for w in naming.words(name) if w.isalpha() and len(w) > 1)
    return not (is_plain or naming.DELIVERY.search(name) or naming.NAMED.search(name))


def _mark_one_class(folder: Folder, masks: list[Path]) -> bool:
    tried = masks[:: max(len(masks) // _MASKS_TRIED, 1)]
    values = (open_restored(folder.root / mask).values for mask in tried)
    return len({value for each in values for value in each.ids or each.colors}) <= 2


def layer(folder: Folder, name: str, file: Path, value: str = "") -> shapes.Shape:
    """The pixels of a file that hold `value`, or else all that are not black."""
    folder.used.add(file)
    return shapes.Shape(name, "outline", (folder.root / file, value), _fill)


def _find_layers(folder: Folder, frames: Sequence[Path], masks: Sequence[Path]) -> Layers:
    """Each frame's masks, if their paths are the frame's path with a class's name put in."""
    if any("left" in naming.words(frame.parent.name) for frame in frames):
        # Otherwise the masks of `right kidney` would be taken for those of the right camera.
        frames = [frame for frame in frames if "right" not in naming.words(frame.parent.name)]
    by_words = {tuple(map(folded, _tokens(frame, naming.ROLE_WORDS))): frame for frame in frames}
    # A place is how many words come before a class's name, and how many after it.
    options: dict[Path, dict[tuple[int, int], tuple[Path, str]]] = defaultdict(dict)
    named: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for mask in masks:
        # `left` says which camera took a frame, but here it may be part of `left kidney`.
        tokens = _tokens(mask, naming.ROLE_WORDS - {"left"})
        key = tuple(map(folded, tokens))
        for start, end in itertools.combinations(range(len(key) + 1), 2):
            if frame := by_words.get(key[:start] + key[end:]):
                name, place = " ".join(tokens[start:end]), (start, len(key) - end)
                options[mask][place] = frame, name
                named[place][name] += 1
    # In `a_0_class1`, leaving out `0 class` also gives a frame's name. The right place fits the
    # most masks, with the fewest names.
    ranks = {place: (each.total(), -len(each), place) for place, each in named.items()}
    layers = defaultdict(list)
    for mask, found in options.items():
        frame, name = found[max(found, key=ranks.__getitem__)]
        layers[frame].append(layer(folder, name, mask))
    names = {folded(each.name) for own in layers.values() for each in own}
    return layers if len(names) > 1 and not all(map(naming.named_splits, names)) else {}


def read_layers(folder: Folder, layers: Layers, labels: Iterable[Label] = ()) -> Reading:
    """A reading whose masks join each frame's layers. `labels` gives ids to some classes."""
    names = {folded(each.name): each.name for own in layers.values() for each in own}
    frames = []
    for frame, own in layers.items():
        border = shapes.Shape(UNLABELLED.name, "outline", own[0].geometry, _border)
        frames.append(shapes.Annotated(Entry(frame), Path(), [*own, border]))
    are_kinds = sum(map(bool, map(_KINDS.search, names))) >= len(names) / 2
    if not folder.options.same_class and (are_kinds or _repeat_each_other(frames)):
        raise InputError(
            f"{folder.root}: frames have several kinds of mask ({some(names.values())}). Say which "
            "to use with --masks GLOB, as in --masks '*_watershed_mask.png'. If each marks one "
            "thing, and all are of one class, give --same-class."
        )
    listed = [
        replace(label, name=names[key])
        for each in find_class_lists(folder).values()
        for label in by_place(each)
        if (key := " ".join(naming.written_words(folded(label.name)))) in names
    ]
    reading = shapes.read_shapes(folder, "a mask for each class", frames, [*labels, *listed])
    assert reading
    return replace(reading, unlisted="", official_splits=False)


def _tokens(path: Path, dropped: set[str]) -> list[str]:
    found = naming.written_words(path.with_suffix("").as_posix())
    return [word for word in found if not dropped.issuperset(naming.words(word))]


def _region(file: Path, value: str) -> shapes.Region:
    mask = open_restored(file)
    values = mask.values.ids or mask.values.colors
    wanted = [each == value if value else each not in ("0", BLACK) for each in values]
    return np.array(wanted).take(mask.places)


def _fill(geometry: tuple[Path, str], size: shapes.Size) -> shapes.Region:
    if (region := _region(*geometry)).shape != size[::-1]:
        raise ValueError(f"{geometry[0]} is not of its frame's size")
    return region


def _border(geometry: tuple[Path, str], size: shapes.Size) -> shapes.Region:
    """The white line of one pixel that some programs draw around a mask, if there is one."""
    region = _fill(geometry, size)
    return np.pad(np.zeros_like(region[1:-1, 1:-1]), 1, constant_values=find_border(region)[1])


def _repeat_each_other(frames: Sequence[shapes.Annotated]) -> bool:
    """Whether two names mostly cover the same pixels, as two annotators' masks would."""
    shared: Counter[tuple[str, str]] = Counter()
    either: Counter[tuple[str, str]] = Counter()
    for frame in frames[:: max(len(frames) // _FRAMES_TRIED, 1)]:
        regions = [(each.name, _region(*each.geometry)) for each in frame.shapes[:-1]]
        for (one, first), (other, second) in itertools.combinations(regions, 2):
            if one != other and first.shape == second.shape:
                shared[one, other] += int((first & second).sum())
                either[one, other] += int((first | second).sum())
    return any(shared[pair] > 0.7 * either[pair] for pair in either)
