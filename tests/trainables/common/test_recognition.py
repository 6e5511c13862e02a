"""Near-identical pictures, on real frames where those are at hand."""

import io
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from trocar_trainables.common.recognition import KnownFrames, frame_digest
from trocar_trainables.segmentation.data.formats.synthetic import draw_scenes


def digest_of(image):
    return frame_digest(np.asarray(image.convert("RGB")))


def compressed(image):
    file = io.BytesIO()
    image.resize((image.width * 2 // 3, image.height // 2)).save(file, "JPEG", quality=70)
    return Image.open(file)


def on_a_console(image):
    """With the rim and the captions that all videos of one device share."""
    width, height = image.size
    view, shown = Image.new("L", image.size), Image.new("RGB", image.size)
    ImageDraw.Draw(view).circle((width / 2, height / 2), height / 2, 255)
    shown.paste(image, mask=view)
    pen = ImageDraw.Draw(shown)
    for left in range(0, width, width // 4):
        pen.rectangle((left, 0.85 * height, left + width / 5, height), "navy", "white")
        pen.text((left, 0.87 * height), "FORCEPS", "white", font_size=height // 16)
    return shown


@pytest.fixture(params=["drawn", "endoscapes", "cholec-reports"])
def videos(request, tmp_path):
    """Every fourth frame, by video."""
    is_drawn = request.param == "drawn"
    root = draw_scenes(tmp_path) if is_drawn else request.getfixturevalue("reference")
    root = root if is_drawn else root / "data" / request.param
    files = [(path, path.parent) for path in sorted(root.glob("*/*/left_frames/*"))]
    found = defaultdict(list)
    for path, video in (files or pd.read_csv(root / "frames.csv")[["image", "video"]].values)[::4]:
        if digest_of(image := Image.open(root / path)):
            found[video].append(image)
    return list(found.values())


@pytest.mark.parametrize("shown", [lambda image: image, on_a_console], ids=["plain", "console"])
def test_each_copy_is_recognised_and_no_other_video(videos, shown):
    originals = [[digest_of(shown(image)) for image in video] for video in videos]
    for index, video in enumerate(videos):
        copies = [digest_of(compressed(shown(image))) for image in video]
        assert not set(copies) & set(originals[index])
        assert all(KnownFrames(originals[index]).has_any([copy]) for copy in copies)
        others = (digest for own in originals if own is not originals[index] for digest in own)
        assert not KnownFrames(others).has_any([*originals[index], *copies])


@pytest.mark.parametrize("color", ["black", "white", "darkred"])
def test_an_empty_view_is_no_evidence(color):
    blank = Image.new("RGB", (320, 180), color)
    assert digest_of(blank) is None
    view = on_a_console(blank)
    assert not KnownFrames([digest_of(view)]).has_any([digest_of(compressed(view))])


def test_one_copy_is_found_among_100_000_frames_and_nothing_by_chance(tmp_path):
    random = np.random.default_rng(0)
    digests = [f"{random.bytes(10).hex()}~{random.bytes(32).hex()}" for _ in range(102_000)]
    image = Image.open(next(draw_scenes(tmp_path).glob("images/*")))
    known = KnownFrames([*digests[:100_000], digest_of(image)])
    assert known.has_any([digest_of(compressed(image))])
    assert not known.has_any(digests[100_000:])
