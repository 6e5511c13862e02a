"""Drawn stand-ins for surgical videos, in the paper's layout.

An instrument is known by the colour of its shaft. It is at work if there is a pale patch at its
tip, and idle otherwise. The target domain has another tissue colour and two further instruments.
"""

import random
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image, ImageDraw

from trocar_trainables.reports.data.frames import FRAMES_FOLDER
from trocar_trainables.reports.data.settings import DOMAINS, ReportsData
from trocar_trainables.stages import stage

_FORMAT = 1
_WIDTH, _HEIGHT, _BOX = 128, 96, 40
_SEQUENCES = {"train": [1, 2, 3, 4, 5, 6], "val": [7, 8, 9], "test": [10, 11, 12]}
_TISSUE = {"source": (150, 60, 60), "target": (165, 95, 85)}
_INSTRUMENTS = {
    "forceps": ((40, 90, 220), "grasping tissue"),
    "scissors": ((30, 190, 90), "cutting tissue"),
    "suction": ((20, 20, 25), "suctioning blood"),
    "clipper": ((235, 205, 30), "clipping vessels"),
    "dissector": ((190, 50, 220), "retracting tissue"),
}
_OLD_INSTRUMENTS = 3
_SCENE_FRAMES = 2


def draw_dataset(length: int, cache: Path, heartbeat: Callable[[], None]) -> ReportsData:
    """Draw sequences of `length` frames into the cache, and return how to read them."""

    def build(root: Path) -> None:
        for domain in DOMAINS:
            for number in (number for split in _SEQUENCES.values() for number in split):
                _draw_sequence(root / domain / f"synthetic_{number}", domain, length)
                heartbeat()

    root = stage(cache, "reports-synthetic", [_FORMAT, length], build, heartbeat)
    splits = {split: [f"synthetic_{n}" for n in numbers] for split, numbers in _SEQUENCES.items()}
    return ReportsData.model_validate({"root": root, "source": splits, "target": splits})


def _draw_sequence(folder: Path, domain: str, length: int) -> None:
    chance = random.Random(f"{domain}/{folder.name}")
    names = list(_INSTRUMENTS)[: _OLD_INSTRUMENTS if domain == "source" else None]
    light = chance.uniform(0.85, 1.15)
    for part in (FRAMES_FOLDER, "xml"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    scene: dict[str, bool] = {}
    for index in range(length):
        if index % _SCENE_FRAMES == 0:
            shown = sorted(chance.sample(names, chance.choice([1, 1, 2])))
            scene = {name: chance.random() < 0.65 for name in shown}
        image, boxes = _draw_frame(domain, scene, chance)
        lit = image.point([min(round(level * light), 255) for level in range(256)] * 3)
        lit.save(folder / FRAMES_FOLDER / f"frame{index:03}.png")
        caption = ", ".join(
            f"{name} is {_INSTRUMENTS[name][1] if busy else 'idle'}" for name, busy in scene.items()
        )
        (folder / "xml" / f"frame{index:03}.xml").write_bytes(_annotation(boxes, caption))


def _draw_frame(
    domain: str, scene: dict[str, bool], chance: random.Random
) -> tuple[Image.Image, dict[str, tuple[int, ...]]]:
    image = Image.new("RGB", (_WIDTH, _HEIGHT), _TISSUE[domain])
    pen = ImageDraw.Draw(image)
    for _ in range(25):
        centre = chance.randrange(_WIDTH), chance.randrange(_HEIGHT)
        shade = tuple(level + chance.randint(-18, 18) for level in _TISSUE[domain])
        pen.circle(centre, chance.randint(4, 14), shade)
    boxes: dict[str, tuple[int, ...]] = {"tissue": (0, 0, _WIDTH - 1, _HEIGHT - 1)}
    for (name, busy), side in zip(scene.items(), chance.sample([0, 1], len(scene)), strict=True):
        left = side * _WIDTH // 2 + chance.randrange(_WIDTH // 2 - _BOX)
        top = chance.randrange(_HEIGHT - _BOX)
        tip = left + chance.randint(14, 26), top + chance.randint(11, 16)
        if busy:
            pen.circle(tip, 11, (250, 245, 235))
        pen.line([(left + chance.randint(8, 32), top + _BOX), tip], _INSTRUMENTS[name][0], 11)
        boxes[name] = left, top, left + _BOX, top + _BOX
    return image, boxes


def _annotation(boxes: dict[str, tuple[int, ...]], caption: str) -> bytes:
    root = ElementTree.Element("annotation")
    for name, box in boxes.items():
        region = ElementTree.SubElement(root, "objects")
        ElementTree.SubElement(region, "name").text = name
        corners = ElementTree.SubElement(region, "bndbox")
        for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True):
            ElementTree.SubElement(corners, tag).text = str(value)
    ElementTree.SubElement(root, "caption").text = caption
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root))
