"""Drawn data in the shape of the papers', for timing. Scores on it mean nothing."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES, ANATOMY = 17, 7
"""CaDIS's task 2: most frames show the first seven, and one or two instruments."""

_TOOLS = [
    "bipolar forceps",
    "prograsp forceps",
    "large needle driver",
    "monopolar curved scissors",
    "suction",
]
_ACTIONS = [
    "idle",
    "manipulating tissue",
    "cutting tissue",
    "retracting tissue",
    "suctioning blood",
]


def draw_frames(root: Path, size: tuple[int, int], counts: dict[str, int]) -> None:
    """PNG frames and masks, in the manifest format."""
    rng, rows = np.random.default_rng(0), ["image,mask,video,split"]
    colors = rng.integers(40, 220, (CLASSES, 3))
    root.mkdir()
    for split, count in counts.items():
        for number in range(count):
            mask = Image.new("L", size)
            draw, centre = ImageDraw.Draw(mask), rng.uniform(0.4, 0.6, 2) * size
            for label in range(1, ANATOMY):
                radii = np.array(size) * 0.5 * (ANATOMY - label) / ANATOMY
                draw.ellipse([*(centre - radii), *(centre + radii)], fill=label)
            for label in rng.integers(ANATOMY, CLASSES, rng.integers(1, 3)):
                draw.line([*centre, *(rng.random(2) * size)], fill=int(label), width=size[0] // 25)
            # A little noise, so that the PNGs cost as much to decode as a camera's.
            pixels = colors[np.asarray(mask)] + rng.integers(-2, 3, (size[1], size[0], 3))
            Image.fromarray(pixels.astype(np.uint8)).save(
                root / f"{split}{number}.png", compress_level=1
            )
            mask.save(root / f"{split}{number}.mask.png")
            rows.append(f"{split}{number}.png,{split}{number}.mask.png,{split},{split}")
    (root / "frames.csv").write_text("\n".join(rows))
    (root / "classes.csv").write_text(
        "\n".join(["id,name", *(f"{i},c{i}" for i in range(CLASSES))])
    )


def draw_features(root: Path, counts: dict[tuple[str, str], int]) -> None:
    """Region features that hold their caption's clauses, in the precomputed format."""
    rng = np.random.default_rng(0)
    tools, actions = rng.random((len(_TOOLS), 512)), rng.random((len(_ACTIONS), 512))
    for (domain, split), count in counts.items():
        (root / domain / split).mkdir(parents=True)
        listing = []
        for number in range(count):
            shown = np.sort(rng.choice(len(_TOOLS), rng.integers(1, 4), replace=False))
            doing = rng.integers(len(_ACTIONS), size=len(shown))
            regions = np.vstack([rng.random(512), tools[shown] + actions[doing]])
            np.save(root / domain / split / f"{number}.npy", regions.astype(np.float32))
            clauses = (f"{_TOOLS[t]} is {_ACTIONS[a]}" for t, a in zip(shown, doing, strict=True))
            listing.append({"id_path": f"{split}/{number}.npy", "caption": ", ".join(clauses)})
        (root / domain / f"captions_{split}.json").write_text(json.dumps(listing))
