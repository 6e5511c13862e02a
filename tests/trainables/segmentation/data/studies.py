"""Tiny labelled videos, which tests lay out in each format and then read with `trocar init`."""

import json
from dataclasses import dataclass

import numpy as np
import yaml
from PIL import Image

import trocar
from trocar_trainables.segmentation.data.dataset import load_dataset
from trocar_trainables.segmentation.data.settings import SegmentationData

WIDTH, HEIGHT = 40, 32
NAMES = ["background", "liver", "hook", "fat"]
COLORS = np.array([[0, 0, 0], [200, 30, 30], [20, 220, 240], [250, 240, 60]], np.uint8)


@dataclass
class Shot:
    """A frame with a rectangle for each of two classes, in the left and the right half."""

    video: int
    number: int
    rgb: np.ndarray
    boxes: list
    """Label, left, top, right and bottom, where the last two lie outside the rectangle."""

    @property
    def name(self):
        return f"video{self.video}_{self.number}"

    @property
    def labels(self):
        labels = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label, left, top, right, bottom in self.boxes:
            labels[top:bottom, left:right] = label
        return labels

    @property
    def names(self):
        return np.array(NAMES, object)[self.labels]

    @property
    def white(self):
        return np.where(self.labels, 255, 0).astype(np.uint8)


def shots(videos=range(1, 5), frames=2, seed=0):
    made = []
    for video in videos:
        for number in range(frames):
            random = np.random.default_rng([seed, video, number])
            boxes = []
            for half in range(2):
                left, top, width, height = random.integers([2, 2, 9, 12], [6, 10, 13, 20]).tolist()
                label, left = (video + number + half) % 3 + 1, left + 20 * half
                boxes.append((label, left, top, left + width, top + height))
            rgb = random.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
            made.append(Shot(video, number, rgb, boxes))
    return made


def outline(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def with_palette(indices, colors):
    image = Image.fromarray(indices)
    image.putpalette(np.asarray(colors, np.uint8).tobytes())
    return image


class Study:
    """A data folder."""

    def __init__(self, root):
        self.root = root
        root.mkdir()

    def save(self, path, content, **options):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            content = Image.fromarray(content)
        if isinstance(content, Image.Image):
            content.save(file, **options)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            file.write_text(text, options.get("encoding", "utf-8"))
        return file

    def lay_out(self, made, frame="images/{s.name}.png", mask="masks/{s.name}.png", paint=None):
        for shot in made:
            self.save(frame.format(s=shot), shot.rgb)
            if mask:
                self.save(mask.format(s=shot), paint(shot) if paint else shot.labels)
        return made

    def init(self, **options):
        """Run `trocar init`, and load the result as training would."""
        space = trocar.init(self.root, **options)
        ignore = yaml.safe_load(space.read_text())["data"]["ignore"]
        data = SegmentationData(root=space.parent, ignore=ignore)
        return load_dataset(data, self.root.parent / "cache")


def names_in(dataset):
    """The class name of each pixel, in each frame. Ignored pixels have the name None."""
    names = np.array(dataset.names + [None] * (256 - len(dataset.names)), object)
    return [names[dataset.read_mask(frame)] for frame, _ in dataset.samples]


def ids_of(dataset):
    return {each.name: each.id for each in dataset.classes}


def videos_of(dataset):
    return {split: sorted(dataset.videos(split)) for split in ("train", "val", "test")}


def assert_reads(dataset, expected):
    """The frames' pixels have the expected names. Frames may come in any order."""
    expected = [getattr(each, "names", each) for each in expected]
    found, wanted = (
        sorted(str(each.tolist()) for each in x) for x in (names_in(dataset), expected)
    )
    assert len(found) == len(wanted)
    assert sum(one != other for one, other in zip(found, wanted, strict=True)) == 0
