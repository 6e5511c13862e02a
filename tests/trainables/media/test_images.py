import base64

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from trocar_trainables import InputError
from trocar_trainables.media.images import list_images, read_frame, read_upright
from trocar_trainables.segmentation.inference.predictor import _decode

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_mode_reads_as_rgb(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "frame.png")
    assert np.array_equal(read_frame(tmp_path / "frame.png"), np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_frames_keep_their_shades(tmp_path, suffix):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / f"frame.{suffix}")
    assert np.array_equal(read_frame(tmp_path / f"frame.{suffix}")[..., 0], GREY)


@pytest.mark.parametrize(
    ("codec", "layout"), [("png", "rgb48be"), ("png", "rgba64be"), ("tiff", "rgb48le")]
)
@pytest.mark.parametrize("bits", [12, 16])
def test_color_in_16_bits_is_read_and_served_at_its_own_depth(tmp_path, codec, layout, bits):
    pixels = np.dstack([GREY, GREY // 2, 255 - GREY])
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 6, 4, layout
    frame = av.VideoFrame.from_ndarray(pixels.astype(np.uint16) << bits - 8, "rgb48le")
    content = bytes(encoder.encode(frame.reformat(format=layout))[0])
    (tmp_path / "frame").write_bytes(content)
    assert np.array_equal(read_frame(tmp_path / "frame"), pixels)
    assert np.array_equal(_decode(base64.b64encode(content).decode(), 12), pixels)


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_a_turned_picture_is_read_upright_but_never_matched_with_labels(tmp_path, suffix):
    path, exif = tmp_path / f"turned.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(GREY[::-1, ::-1]).save(path, exif=exif, lossless=True)
    assert np.array_equal(read_upright(path)[..., 0], GREY)
    with pytest.raises(InputError, match=rf"turned\.{suffix}: an EXIF tag turns"):
        read_frame(path)
    exif[ExifTags.Base.Orientation] = 1
    Image.fromarray(GREY).save(path, exif=exif, lossless=True)
    assert np.array_equal(read_frame(path)[..., 0], GREY)


@pytest.mark.parametrize("block", [b"Exif\0\0garbage!garbage", b"Exif\0\0MM\0*\0"])
@pytest.mark.parametrize("read", [read_frame, read_upright])
def test_damaged_exif_is_passed_over(tmp_path, read, block):
    Image.fromarray(GREY).save(tmp_path / "frame.png", exif=block)
    assert np.array_equal(read(tmp_path / "frame.png")[..., 0], GREY)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_cut_off_image_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match=rf"cut\.{suffix}: not a whole image"):
        read_frame(path)


def test_missing_foreign_and_huge_files_are_refused(tmp_path):
    (tmp_path / "text.png").write_text("not a picture")
    Image.new("1", (8000, 7000)).save(tmp_path / "huge.png")
    causes = {"absent": "no such file", "text": "not a whole image", "huge": "over 50,000,000"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=rf"{name}\.png: {cause}"):
            read_frame(tmp_path / f"{name}.png")


def test_listing_is_in_natural_order_without_hidden_files_or_folders(tmp_path):
    for folder in (".thumbnails", "folder.png"):
        (tmp_path / folder).mkdir()
    for name in ("f10.PNG", "f9.jpg", "._f9.jpg", ".DS_Store", "notes.txt", ".thumbnails/f1.png"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path, True)] == ["f9.jpg", "f10.PNG"]
