"""Drawn scenes of an eye and tools, to try trocar on without any data."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trocar_trainables.stages import stage

_WIDTH, _HEIGHT = 192, 128
_FRAMES_PER_VIDEO = 8
_VIDEOS = {"train": 16, "val": 6, "test": 3}
# Name, group and typical colour, in the order of their ids.
_CLASSES = (
    ("skin", "anatomy", (205, 150, 130)),
    ("cornea", "anatomy", (232, 222, 215)),
    ("iris", "anatomy", (85, 115, 150)),
    ("pupil", "anatomy", (95, 35, 25)),
    ("cannula", "instruments", (150, 155, 160)),
    ("knife", "instruments", (60, 160, 110)),
)


def draw_scenes(cache: Path) -> Path:
    """A folder in the manifest format, with its frames under `images/`."""
    return stage(cache, "synthetic", {"format": 1}, _draw_all)


def _draw_all(root: Path) -> None:
    random = np.random.default_rng(0)
    for folder in ("images", "masks"):
        (root / folder).mkdir(exist_ok=True)
    rows = ["image,mask,video,split"]
    splits = [split for split, count in _VIDEOS.items() for _ in range(count)]
    for number, split in enumerate(splits, start=1):
        video = f"synthetic-{number:02}"
        colors = np.array([color for *_, color in _CLASSES]) + random.normal(0, 8, (6, 3))
        for frame in range(_FRAMES_PER_VIDEO):
            mask = _draw_mask(random, with_knife=frame == 0 and number % 4 != 0)
            pixels = colors[np.asarray(mask)] * random.uniform(0.85, 1.1)
            pixels += random.normal(0, 6, pixels.shape)
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            ImageDraw.Draw(image).text((3, 1), "synthetic", "white", ImageFont.load_default())
            name = f"{video}_{frame}.png"
            image.save(root / "images" / name, compress_level=1)
            mask.save(root / "masks" / name)
            rows.append(f"images/{name},masks/{name},{video},{split}")
    classes = [f"{number},{name},{group}" for number, (name, group, _) in enumerate(_CLASSES)]
    (root / "frames.csv").write_text("\n".join(rows))
    (root / "classes.csv").write_text("\n".join(["id,name,group", *classes]))


def _draw_mask(random: np.random.Generator, with_knife: bool) -> Image.Image:
    mask = Image.new("L", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(mask)
    centre = random.uniform(0.35, 0.65, 2) * (_WIDTH, _HEIGHT)
    iris = random.uniform(30, 42)
    pupil = iris * random.uniform(0.45, 0.7)
    for label, radii in ((1, (2 * iris, 1.25 * iris)), (2, (iris, iris)), (3, (pupil, pupil))):
        draw.ellipse([*(centre - radii), *(centre + radii)], fill=label)
    for label, width, shown in ((4, 11, random.random() < 0.7), (5, 20, with_knife)):
        angle = random.uniform(0, 2 * np.pi)
        tip = centre + random.normal(0, 10, 2)
        end = tip + _WIDTH * np.array([np.cos(angle), np.sin(angle)])
        if shown:
            draw.line([*tip, *end], fill=label, width=width)
    return mask
