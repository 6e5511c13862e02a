import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from trocar_trainables import InputError
from trocar_trainables.media.video import open_video, write_video

RATE = 20


def recording(container, codec="libx264", stamps=range(12), aspect=1, **options):
    """Frames whose brightness is 20 times their place."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as writer:
        writer.metadata["title"] = "theatre"
        stream = writer.add_stream(codec, RATE, {"threads": "1", "g": "1"} | options)
        stream.width, stream.height, stream.pix_fmt = 64, 48, "yuv420p"
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for place, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 * place, np.uint8), "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, RATE)
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode())
    return file.getvalue()


def without_rate():
    """A bare H.264 stream whose header says that it gives no rate, and ends there."""
    content = recording("h264", g="12", bf="0")
    start = content.index(b"\0\0\1\x67") + 4
    end = content.index(b"\0\0\0\1", start)
    bits = "".join(f"{byte:08b}" for byte in content[start:end].replace(b"\0\0\3", b"\0\0"))
    header = bits[: bits.index(f"1{1:032b}{2 * RATE:032b}")] + "000001"
    header += "0" * (-len(header) % 8)
    return content[:start] + int(header, 2).to_bytes(len(header) // 8) + content[end:]


@pytest.fixture
def read(tmp_path):
    def read(content, name="clip"):
        (tmp_path / name).write_bytes(content)
        with open_video(tmp_path / name) as video:
            return list(video), " ".join(video.notes())

    return read


def steps(pictures):
    return [round(each.seconds * RATE, 2) for each in pictures]


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        *((each, "libx264") for each in ("mp4", "matroska", "mpegts", "avi", "flv", "h264")),
        ("avi", "mpeg4"),
        ("mpeg", "mpeg2video"),
    ],
)
def test_sound_videos_keep_their_order_and_times_without_notes(read, container, codec):
    reordered = (
        {"g": "12", "bf": "2", "sc_threshold": "1000000000"}
        if codec != "libx264"
        else {"g": "12", "x264-params": "bframes=2:b-adapt=0:scenecut=0"}
    )
    pictures, notes = read(recording(container, codec, **reordered))
    assert (steps(pictures), notes) == (list(range(12)), "")
    assert [round(each.pixels.mean() / 20) for each in pictures] == list(range(12))


@pytest.mark.parametrize("starts", [(0, 0, 0), (4000, 0, 9000)], ids=str)
def test_joined_recordings_play_one_after_the_other(read, starts):
    parts = (recording("mpegts", stamps=range(start, start + 12), g="6") for start in starts)
    pictures, notes = read(b"".join(parts))
    assert steps(pictures) == list(range(36))
    assert "start anew at 0.6, 1.2 s" in notes


def test_dropped_frames_leave_their_gap(read):
    assert steps(read(recording("matroska", stamps=[0, 1, 5, 400]))[0]) == [0, 1, 5, 400]
    assert "missing at 0.1 s" in read(recording("mpegts", stamps=[0, 1, 5, 6, 7, 8]))[1]


@pytest.mark.parametrize("lost", [0, 7, 11])
def test_a_corrupt_packet_costs_one_frame(read, lost):
    content = bytearray(recording("mp4"))
    with av.open(io.BytesIO(content)) as reader:
        start = list(reader.demux(video=0))[lost].pos
    content[start : start + 8] = b"\xff" * 8
    pictures, notes = read(content)
    kept = [number for number in range(12) if number != lost]
    assert steps(pictures) == [each.number for each in pictures] == kept
    assert f"skipped 1 frame that could not be decoded ({lost})" in notes


def test_a_recording_that_was_cut_off_gives_what_it_has(read):
    content = recording("matroska")
    pictures, notes = read(content[: len(content) * 3 // 4])
    assert 0 < len(pictures) < 9
    assert "of 0.6 s" in notes


def test_latin_1_metadata_and_wide_pixels(read):
    content = recording("mp4", aspect=Fraction(4, 3)).replace(
        b"theatre", "théâtre".encode("latin-1")
    )
    pictures, _ = read(content)
    assert (pictures[0].pixels.shape, pictures[0].shown_size) == ((48, 64, 3), (85, 48))
    with pytest.raises(InputError, match="not a whole video"):
        read(b"nothing", "text.mp4")


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_read_as_its_display_matrix_shows_it(read, turns, mirrored):
    """The `ffmpeg` program shows all eight files as this test expects."""
    file, stored = io.BytesIO(), np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = 255
    with av.open(file, "w", format="mp4") as writer:
        stream = writer.add_stream("libx264", RATE, width=64, height=48)
        stream.set_display_rotation(90 * turns, hflip=mirrored)
        writer.mux(stream.encode(av.VideoFrame.from_ndarray(stored, "rgb24")) + stream.encode())
    (picture,), _ = read(file.getvalue())
    expected = np.rot90(stored, turns)[:, :: -1 if mirrored else 1]
    assert np.array_equal(picture.pixels > 128, expected > 128)
    assert picture.shown_size == expected.shape[1::-1]


def test_written_video_keeps_times_and_shapes(tmp_path):
    with write_video(tmp_path / "out.mp4", Fraction(RATE)) as add:
        for seconds, size in [(0, (64, 31)), (0.05, (64, 31)), (0.5, (31, 31))]:
            add(Image.new("RGB", size, "white"), seconds)
    with av.open(tmp_path / "out.mp4") as reader:
        frames = list(reader.decode(video=0))
        assert reader.duration / av.time_base == pytest.approx(0.55)
    assert [each.time for each in frames] == pytest.approx([0, 0.05, 0.5])
    assert (frames[2].to_ndarray(format="gray")[16] > 128).sum() == pytest.approx(31, abs=2)
