"""CholecSeg8k, whose files do not say what its greys and colours mean."""

from trocar_trainables.segmentation.data.formats import folders
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.listed_classes import with_listed_classes
from trocar_trainables.segmentation.data.formats.shared.pairing import Group
from trocar_trainables.segmentation.data.formats.shared.reading import Reading
from trocar_trainables.segmentation.data.listing import SemanticClass
from trocar_trainables.segmentation.data.masks import BLACK, WHITE, grey, open_mask

# In the order of the ids: the name, the grey in watershed masks, and the colour in colour masks.
_CLASSES = (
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
_KINDS = {
    "watershed": [grey(level) for _, level, _ in _CLASSES],
    "color": [color for *_, color in _CLASSES],
}
_UNLABELLED = [WHITE, BLACK]
_MASKS_TRIED = 10


def read(folder: Folder) -> Reading | None:
    """Read the watershed masks, or else the colour masks. The plain `_mask` files are sketches."""
    for kind, colors in _KINDS.items():
        if not (masks := [p for p in folder.labels if p.stem.endswith(f"_endo_{kind}_mask")]):
            continue
        frames = [path for path in folder.frames if path.stem.endswith("_endo")]
        groups: dict[str, Group] = {}
        for side, paths in enumerate((frames, masks)):
            for path in paths:
                key = str(path.with_suffix("")).removesuffix(f"_{kind}_mask")
                groups.setdefault(key, ([], []))[side].append(path)
        if not any(all(group) for group in groups.values()):
            return None
        reading = folders.read_groups(folder, list(groups.values()))
        reading.title = f"CholecSeg8k's layout, with its {kind} masks"
        tried = masks[:: max(len(masks) // _MASKS_TRIED, 1)]
        fitting = [
            {*open_mask(folder.root / p).values.colors} <= {*colors, *_UNLABELLED} for p in tried
        ]
        # Other data from the same annotation tool has these file names, but other classes.
        if not with_listed_classes(folder, reading).classes and sum(fitting) > len(tried) / 2:
            names = (name for name, *_ in _CLASSES)
            pairs = enumerate(zip(names, colors, strict=True))
            reading.classes = [SemanticClass(n, name, color=color) for n, (name, color) in pairs]
            reading.ignore = _UNLABELLED
        return reading
    return None
