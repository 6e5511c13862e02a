import numpy as np
import pytest
from PIL import Image

from trocar_trainables import InputError
from trocar_trainables.segmentation.data.masks import open_mask, usual_readings

LABELS = np.array([[0, 1, 2], [2, 255, 0]], np.uint8)
IDS = np.array([[0, 5, 9], [9, 255, 0]], np.uint8)
BY_ID = {"0": 0, "5": 1, "9": 2, "255": 255}
BY_COLOR = BY_ID | {"#000000": 0, "#ff0000": 1, "#00ff80": 2, "#ffffff": 255}
ORDER = np.array([[0, 1, 2], [2, 3, 0]], np.uint8)
COLORS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 128], [255, 255, 255]], np.uint8)


def with_palette(indices, colors):
    image = Image.fromarray(indices)
    image.putpalette(np.asarray(colors, np.uint8).tobytes())
    return image


def read(tmp_path, image, labels=BY_ID, name="mask.png", **options):
    image.save(tmp_path / name, **options)
    return open_mask(tmp_path / name).labelled(labels)


FORMS = {
    **{mode: Image.fromarray(IDS).convert(mode) for mode in ("L", "LA", "RGB", "RGBA")},
    "16-bit": Image.fromarray(IDS.astype(np.uint16)),
    "palette": with_palette(IDS, np.random.default_rng(0).integers(0, 256, (256, 3))),
    "black palette": with_palette(IDS, np.zeros((256, 3))),
    "optimised grey": with_palette(ORDER, np.repeat([0, 5, 9, 255], 3)),
}
COLOR_FORMS = {
    "RGB": Image.fromarray(COLORS[ORDER]),
    "RGBA": Image.fromarray(COLORS[ORDER]).convert("RGBA"),
    "palette": with_palette(ORDER, COLORS),
}


@pytest.mark.parametrize("labels", [BY_ID, BY_COLOR], ids=["ids", "colours listed"])
@pytest.mark.parametrize("form", FORMS)
def test_masks_of_ids(tmp_path, form, labels):
    assert np.array_equal(read(tmp_path, FORMS[form], labels), LABELS)


@pytest.mark.parametrize("form", COLOR_FORMS)
def test_masks_of_listed_colors(tmp_path, form):
    assert np.array_equal(read(tmp_path, COLOR_FORMS[form], BY_COLOR), LABELS)


def test_a_stray_color_does_not_turn_palettes_into_ids(tmp_path):
    labels = {"0": 0, "1": 1, "2": 2, "#000000": 2, "#ff0000": 0, "#00ff80": 1}
    for name, last in {"a.png": (0, 255, 128), "stray.png": (9, 9, 200)}.items():
        with_palette(ORDER % 3, [*COLORS[:2], last]).save(tmp_path / name)
    held = {open_mask(tmp_path / "a.png").values: 5, open_mask(tmp_path / "stray.png").values: 1}
    usual = usual_readings(held, labels)
    assert open_mask(tmp_path / "a.png").labelled(labels, usual)[0].tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="undeclared colour '#0909c8'"):
        open_mask(tmp_path / "stray.png").labelled(labels, usual)


def test_one_bit_masks_and_ids_past_255(tmp_path):
    assert np.array_equal(read(tmp_path, Image.fromarray(IDS > 0), {"0": 0, "1": 1}), IDS > 0)
    wide = Image.fromarray(np.array([[256, 0]], np.uint16))
    assert read(tmp_path, wide, {"0": 0, "256": 1}).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (FORMS["L"], {"format": "JPEG"}, "a JPEG mask, whose compression changes the ids"),
        (Image.fromarray(IDS + 1), {}, "undeclared id 1, 6, 10.*adding 1, 6, 10 to data.ignore"),
        (COLOR_FORMS["RGB"], {}, "undeclared colour .*'#ff0000'"),
        (Image.linear_gradient("L"), {}, "252 undeclared ids.*scaled or smoothed"),
        (Image.fromarray(IDS / np.float32(2)), {"format": "TIFF"}, "not whole numbers"),
        (with_palette(IDS % 9 % 3 // 2 * 5, [[0] * 3] * 5 + [[9] * 3]), {}, "either could be"),
    ],
)
def test_doubtful_masks_are_refused_with_the_cause(tmp_path, image, options, cause):
    with pytest.raises(InputError, match=rf"mask\.png: .*{cause}"):
        read(tmp_path, image, **options)
