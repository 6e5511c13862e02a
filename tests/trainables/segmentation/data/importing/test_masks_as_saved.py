"""Traces that tools leave in masks: compression, scaling, white borders and new palettes."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.trainables.segmentation.data.studies import COLORS, assert_reads, shots, with_palette
from trocar import InputError


def through_jpeg(pixels, quality=90):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def numbered(ids):
    return np.array([f"class {number}" for number in range(256)], object)[ids]


def bordered(pixels, value=255):
    pixels = pixels.copy()
    pixels[[0, -1]] = pixels[:, [0, -1]] = value
    return pixels


def smoothed(pixels):
    image = Image.fromarray(pixels)
    return np.asarray(image.resize((120, 96), Image.Resampling.BILINEAR).resize(image.size))


BLURS = {
    **{f"quality {n}": lambda pixels, n=n: through_jpeg(pixels, n) for n in (50, 75, 100)},
    "rgb": lambda pixels: through_jpeg(np.dstack([pixels] * 3)),
    "scaled": smoothed,
}


@pytest.mark.parametrize("blur", BLURS)
def test_blurred_black_and_white_reads_like_sharp(study, blur):
    made = shots()
    made[0].boxes.clear()
    study.lay_out(made, paint=lambda shot: BLURS[blur](shot.white))
    assert_reads(study.init(), [numbered(shot.white) for shot in made])


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    "levels", [[0, 128, 255, 255], [0, 20, 40, 255], COLORS], ids=["greys", "dark", "colours"]
)
def test_more_classes_cannot_be_restored_from_a_jpeg(study, levels, suffix):
    table = np.array(levels, np.uint8)
    mask = f"masks/{{s.name}}.{suffix}"
    study.lay_out(shots(), mask=mask, paint=lambda shot: through_jpeg(table[shot.labels]))
    with pytest.raises(InputError, match="JPEG"):
        study.init()


@pytest.mark.parametrize("levels", [[0, 80, 160, 240], [0, 1, 2, 254]], ids=str)
def test_real_classes_near_white_are_not_taken_for_noise(study, levels):
    made = shots()
    for shot in made:
        shot.boxes.append(((shot.video + shot.number + 2) % 3 + 1, 0, 28, 40, 32))
    table = np.array(levels, np.uint8)
    study.lay_out(made, paint=lambda shot: table[shot.labels])
    assert_reads(study.init(), [numbered(table[shot.labels]) for shot in made])


@pytest.mark.parametrize(
    ("paint", "ids"),
    [
        (lambda shot: shot.labels, lambda shot: shot.labels),
        (lambda shot: shot.labels * 70, lambda shot: shot.labels * 70),
        (lambda shot: shot.white, lambda shot: shot.white),
        (lambda shot: COLORS[shot.labels], lambda shot: np.array([0, 2, 1, 3])[shot.labels]),
    ],
    ids=["ids", "greys", "black and white", "colours"],
)
def test_a_white_border_is_ignored_even_where_white_is_a_class(study, said, paint, ids):
    made = study.lay_out(shots(), paint=lambda shot: bordered(paint(shot)))
    study.save("masks/video1_0.png", paint(made[0]))
    expected = [bordered(numbered(ids(shot)), None) for shot in made[1:]]
    assert_reads(study.init(), [numbered(ids(made[0])), *expected])
    assert "7 masks have a white border" in said()


def test_a_class_that_is_1_in_some_masks_and_255_in_others(study):
    made = study.lay_out(shots(), paint=lambda s: s.white if s.video < 3 else s.white // 255)
    with pytest.raises(InputError, match=r"hold 0, 1, 255.*--same-class"):
        study.init()
    assert_reads(
        study.init(same_class=True), [np.where(s.labels, "foreground", "class 0") for s in made]
    )


def test_a_white_background_is_no_border(study):
    made = study.lay_out(shots(), paint=lambda shot: ~shot.white)
    assert_reads(study.init(), [numbered(~shot.white) for shot in made])


@pytest.mark.parametrize("colored", [False, True])
def test_palettes_that_an_optimiser_numbered_anew(study, colored):
    def optimised(shot):
        used, indices = np.unique(shot.labels, return_inverse=True)
        return with_palette(indices.astype(np.uint8), COLORS[used] if colored else used.repeat(3))

    made = study.lay_out(shots(), paint=optimised)
    ids = np.array([0, 2, 1, 3] if colored else range(4))
    assert_reads(study.init(), [numbered(ids[shot.labels]) for shot in made])
