"""Supervisely's projects of images: `ann/FRAME.json` outlines `img/FRAME`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trocar_trainables.segmentation.data.importing import shapes
from trocar_trainables.segmentation.data.importing.class_lists import find_class_lists
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading

_KINDS = {"polygon": "outline", "bitmap": "outline", "rectangle": "box", "oriented_bbox": "box"}
_KINDS |= dict.fromkeys(["point", "line", "graph", "cuboid", "cuboid_2d"], "mark")


@dataclass(slots=True)
class _Object:
    classTitle: str  # noqa: N815
    geometryType: str  # noqa: N815
    points: Any = None
    bitmap: Any = None


@dataclass(slots=True)
class _File:
    objects: list[_Object]
    size: dict[str, int] = field(default_factory=dict)


def read(folder: Folder) -> Reading | None:
    """Read the polygons and bitmaps. A project has a file for every frame, labelled or not."""
    frames = []
    for path, document in folder.json_files("objects"):
        listed = document["objects"]
        if "figures" in document or "frames" in document:
            folder.remarks["Left out Supervisely's videos. Export them as images"].append(path)
        elif "size" in document and ("geometryType" in str(listed) or listed == []):
            file = folder.validated(path, document, _File)
            if odd := {each.geometryType for each in file.objects} - _KINDS.keys():
                raise folder.fault(path, f"{odd.pop()!r} is not read. Convert it to a bitmap.")
            own = [
                shapes.Shape(e.classTitle, _KINDS[e.geometryType], e, _fill) for e in file.objects
            ]
            size = (file.size.get("width", 0), file.size.get("height", 0))
            frames.append(shapes.Annotated(Entry(Path("img", path.stem)), path, own, size))
    # In `meta.json`, a class's id is its key on the server.
    labels = [
        replace(label, id=None) if path.name == "meta.json" else label
        for path, each in (find_class_lists(folder) if frames else {}).items()
        if path.name != "obj_class_to_machine_color.json"
        for label in each
    ]
    return shapes.read_shapes(folder, "Supervisely's annotations", frames, labels)


def _fill(each: _Object, size: shapes.Size) -> shapes.Region:
    if each.geometryType == "bitmap":
        patch = shapes.embedded_mask(each.bitmap["data"], compressed=True)
        return shapes.fill_patch(patch, each.bitmap["origin"], size)
    if each.geometryType != "polygon":
        return shapes.fill_box(each.points["exterior"], size)
    region = shapes.fill_polygon(each.points["exterior"], size)
    for hole in each.points.get("interior") or ():
        region = region & ~shapes.fill_polygon(hole, size)
    return region
