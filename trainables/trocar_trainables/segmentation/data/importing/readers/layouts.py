"""Layouts of mask files that a tool or a published data set fixes."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import is_image
from trocar_trainables.segmentation.data.importing import naming, pairing
from trocar_trainables.segmentation.data.importing.class_table import Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.readers.masks import layer, read_layers
from trocar_trainables.segmentation.data.masks import BLACK, grey, open_mask
from trocar_trainables.wording import some

_NNUNET = re.compile(r"(?i)(images|labels)(tr|val|ts)")
_NNUNET_SPLITS = {"tr": "train", "val": "val", "ts": "test"}
# In the order of the ids: the name, the grey in watershed masks, and the colour in colour masks.
_CHOLECSEG8K = (
    ("black background", 50, "#7f7f7f"),
    ("abdominal wall", 11, "#d28c8c"),
    ("liver", 21, "#ff7272"),
    ("gastrointestinal tract", 13, "#e7469c"),
    ("fat", 12, "#bab74b"),
    ("grasper", 31, "#aaff00"),
    ("connective tissue", 23, "#ff5500"),
    ("blood", 24, "#ff0000"),
    ("cystic duct", 25, "#ffff00"),
    ("L-hook electrocautery", 32, "#a9ffb8"),
    ("gallbladder", 22, "#ffa0a5"),
    ("hepatic vein", 33, "#003280"),
    ("liver ligament", 5, "#6f4a00"),
)
_ENDOVIS_2017 = (
    *("background", "Bipolar Forceps", "Prograsp Forceps", "Large Needle Driver"),
    *("Vessel Sealer", "Grasping Retractor", "Monopolar Curved Scissors", "Other"),
)
"""The types of instrument, in the order of their ids."""


def read_voc(folder: Folder) -> Reading | None:
    """PASCAL VOC's folders, which CVAT's "Segmentation mask" export and labelme2voc also write."""
    images = list(filter(is_image, folder.labels))
    found = ([p for p in images if name in map(str.lower, p.parts)] for name in naming.VOC_MASKS)
    if not (masks := next(filter(None, found), None)):
        return None
    frames = [p for p in folder.frames if not re.search("(?i)segmentation(class|object)", str(p))]
    groups = pairing.grouped_by_name(folder, (frames, masks))
    return Reading("VOC's folders", pairing.paired(folder, groups))


def read_nnunet(folder: Folder) -> Reading | None:
    """nnU-Net's 2D folders. `imagesTs` is the test split if `labelsTs` has its masks."""
    frames, masks = (
        [p for p in paths if (m := _NNUNET.fullmatch(p.parent.name)) and m[1].lower() == kind]
        for paths, kind in ((folder.frames, "images"), (folder.labels, "labels"))
    )
    if not masks:
        return None
    if not any(map(is_image, masks)):
        raise folder.fault(masks[0], "nnU-Net's volumes are not read. Save each slice as PNG.")
    for path in (path for path in folder.files if path.name == "dataset.json"):
        if not folder.options.classes and b'"regions_class_order"' in folder.read(path):
            raise folder.fault(path, "its labels overlap. Name each id with --classes FILE.")

    def key(path: Path) -> tuple[Path, str, str]:
        return path.parent.parent, path.parent.name[len("images") :].lower(), path.stem

    def without_channel(path: Path) -> Path:
        return path.with_stem(re.sub(r"_\d{4}$", "", path.stem))

    sides = frames, list(filter(is_image, masks))
    groups = pairing.grouped(sides, lambda path: key(without_channel(path)), key)
    entries = pairing.paired(folder, groups)
    for entry in entries:
        entry.alias = entry.image.parent.with_name(without_channel(entry.image).name)
        entry.split = _NNUNET_SPLITS[key(entry.image)[1]]
    return Reading("nnU-Net's folders", entries)


def read_labelme_folders(folder: Folder) -> Reading | None:
    """The folders that labelme exports, with `img.png` and a `label.png` whose ids are its own."""
    lists = {path.parent for path in folder.files if path.name in ("label_names.txt", "info.yaml")}
    places = [path.parent for path in folder.labels if path.name == "label.png"]
    if lists.isdisjoint(places) and not any(p.name == "label_viz.png" for p in folder.images):
        return None
    if bool(unnamed := [p for p in places if p not in lists]) != bool(folder.options.classes):
        lacks = f"No label_names.txt lies beside {some(unnamed, 3)}. " * bool(unnamed)
        raise InputError(
            f"{folder.root}: {lacks}labelme numbers the classes anew in each frame, so only each "
            "folder's own label_names.txt can name them. Give --classes FILE only if there are "
            "none, and the ids are the same in all frames."
        )
    aliases = {place: Path(str(place).removesuffix("_json") + ".png") for place in places}
    entries = [Entry(p / "img.png", p / "label.png", alias=alias) for p, alias in aliases.items()]
    return Reading("labelme's exported folders", entries) if entries else None


def read_cholecseg8k(folder: Folder) -> Reading | None:
    """The watershed masks, or else the colour masks. The plain `_mask` files are sketches."""
    frames = [path for path in folder.frames if path.stem.endswith("_endo")]

    def key(path: Path) -> str:
        return str(path).rpartition("_endo")[0]

    for kind in ("watershed", "color"):
        masks = [path for path in folder.labels if path.stem.endswith(f"_endo_{kind}_mask")]
        if any(map(all, groups := pairing.grouped((frames, masks), key, key))):
            known = [
                Label(name, number, grey(level) if kind == "watershed" else color)
                for number, (name, level, color) in enumerate(_CHOLECSEG8K)
            ]
            known.append(Label("ignore", color=BLACK))
            title, entries = f"CholecSeg8k's {kind} masks", pairing.paired(folder, groups)
            return Reading(title, entries, known=known, unlisted="", official_splits=False)
    return None


def read_endovis_2017(folder: Folder) -> Reading | None:
    """The task of instrument types, in which a left and a right instrument are one class.

    A training sequence has a folder of masks for each instrument, whose levels are its parts. A
    test sequence has one mask for each frame, in `TypeSegmentation`, whose ids are the types.
    """
    left = (path for path in folder.frames if path.parent.name == "left_frames")
    frames = {(path.parent.parent, path.stem): path for path in left}
    sequences = {sequence for sequence, _ in frames}
    masks = {p: s for p in filter(is_image, folder.labels) if (s := _sequence(p)) in sequences}
    if not masks:
        return None
    sides = ("left", "right", "side", "labels")
    names = {
        name: " ".join(word for word in naming.written_words(name) if word.lower() not in sides)
        for name in {mask.parent.name for mask in masks}
    }
    typed = "typesegmentation" in map(str.lower, names)
    if typed or "Bipolar Forceps" in names.values():  # The challenge counts both as one type.
        names = {key: name.removeprefix("Maryland ") for key, name in names.items()}
    layers = defaultdict(list)
    for mask, sequence in masks.items():
        if not (frame := frames.get((sequence or mask, mask.stem))):
            pairing.paired(folder, [([], [mask])])
        elif mask.parent.name.lower() != "typesegmentation":
            layers[frame].append(layer(folder, names[mask.parent.name], mask))
        elif (ids := open_mask(folder.root / mask).values.ids) and int(ids[-1]) < 8:
            layers[frame] += [layer(folder, _ENDOVIS_2017[int(each)], mask, each) for each in ids]
        else:
            raise folder.fault(mask, "holds values that are not EndoVis 2017's types, 0 to 7.")
    labels = [Label(name, number) for number, name in enumerate(_ENDOVIS_2017) if typed]
    reading = read_layers(folder, layers, labels)
    splits = naming.folder_splits([entry.image for entry in reading.entries])
    for entry, split in zip(reading.entries, splits, strict=True):
        entry.video = entry.image.parent.parent.name
        if split == "test" and re.fullmatch(r"(?i)instrument_dataset_[1-8]", entry.video):
            entry.continues = entry.video
    return replace(reading, title="EndoVis 2017's types of instrument", official_splits=True)


def _sequence(mask: Path) -> Path | None:
    """The folder of EndoVis 2017's sequence, if the mask is one of an instrument or of types."""
    place, name = mask.parent.parent, mask.parent.name.lower()
    if name.endswith("segmentation") and name != "typesegmentation":
        return None  # The masks of the challenge's other tasks.
    if place.name == "ground_truth":
        return place.parent
    return place if name == "typesegmentation" else None
