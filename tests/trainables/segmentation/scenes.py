"""A tiny data set in the manifest format, and pipelines that train on it in a blink."""

import numpy as np
from PIL import Image

from trocar_trainables import Context
from trocar_trainables.segmentation.pipeline import Segmentation

NAMES = ["background", "Capsulorhexis (CCC)", "tool $1"]
IDS = np.array([0, 5, 9], np.uint8)
COLORS = np.array([[150, 60, 50], [40, 200, 60], [60, 70, 220]])
SPLITS = {"a": "train", "b": "train", "c": "val", "d": "val", "e": "val", "f": "test"}
TINY = {
    "backbone": "test_resnet",
    "weights": "none",
    "head": {"name": "upernet", "width": 8},
    "batch_size": 4,
    "learning_rate": 0.01,
}
FROZEN = {
    "backbone": "test_vit",
    "freeze": True,
    "neck": {"width": 16},
    "head": {"name": "segformer", "width": 8},
    "augmentation": {"blur": 0, "brightness": 1, "contrast": 1, "saturation": 1, "hue": 0},
}


def write_scenes(root):
    """Frames of 50×36, which needs padding: four in a training video, and two in the others."""
    random = np.random.default_rng(0)
    rows = ["image,mask,video,split"]
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for video, split in SPLITS.items():
        for number in range(4 if split == "train" else 2):
            labels = np.zeros((36, 50), np.uint8)
            for label in (1, 2):
                top, left = random.integers(0, 20), random.integers(0, 30)
                labels[top : top + 16, left : left + 20] = label
            frame = COLORS[labels] + random.integers(0, 30, (36, 50, 3))
            mask = IDS[labels]
            mask[0] = 255
            name = f"{video}{number}.png"
            Image.fromarray(frame.astype(np.uint8)).save(root / "images" / name)
            Image.fromarray(mask).save(root / "masks" / name)
            rows.append(f"images/{name},masks/{name},{video},{split}")
    (root / "frames.csv").write_text("\n".join(rows) + "\n")
    (root / "classes.csv").write_text(
        f"id,name,group\n0,{NAMES[0]},anatomy\n5,{NAMES[1]},anatomy\n9,{NAMES[2]},instruments\n"
    )
    return root


def context_of(root, **changes):
    data = Segmentation.Data(root=root, ignore=[255])
    settings = {"device": "cpu", "seed": 0, "epochs": 8, "cache": root.parent / "cache"}
    return Context(data=data, **settings | changes)


def pipeline_of(context, **params):
    return Segmentation(Segmentation.Params(**TINY | params), context)


def rewrite(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}
