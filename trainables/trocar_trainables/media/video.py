"""Reading video as recorders write it, and writing it with the same timing.

PyAV is imported only when a video is opened: its libraries are large, and trials never need them.
"""

import bisect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import is_image
from trocar_trainables.wording import counted

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".h264", ".264"),
)

_TICK = Fraction(1, 90_000)
"""The unit of time in written videos, in seconds."""
_LONGEST_GAP = 10
"""In an MPEG stream, a gap of more seconds is a new clock and not a pause, as FFmpeg takes it."""
_MOST_READ_ERRORS = 100
_MOST_NAMED = 5
_SLACK = 0.1
"""A sound file may claim to be this many seconds and one frame longer than its pictures."""


def images_among(files: list[Path], warn: Callable[[str], None]) -> list[Path]:
    """`warn` is told of the videos, which are only read when they are given one at a time."""
    if videos := [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]:
        left_out = counted(len(videos), "video")
        warn(f"Left out {left_out}, such as {videos[0]}. Give each one on its own.")
    return list(filter(is_image, files))


class _Orientation(NamedTuple):
    """How a player shows a frame: perhaps transposed, and then with these steps of 1 or -1."""

    transposed: bool = False
    down: int = 1
    across: int = 1

    @staticmethod
    def of(frame: Any) -> "_Orientation":
        """The nearest of the eight to its display matrix. An angle alone would miss a mirror."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return _Orientation()
        # The pixel (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
        transposed = abs(b) + abs(c) > abs(a) + abs(d)
        down, across = (b, c) if transposed else (d, a)
        return _Orientation(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)


@dataclass(frozen=True)
class Picture:
    """One frame of a video, upright."""

    number: int
    """Counts from 0, and counts the frames that could not be decoded too."""
    seconds: float
    shown_size: tuple[int, int]
    """The width and height at which a player shows it, since its pixels may not be square."""
    _frame: Any
    _orientation: _Orientation

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """Height × width × RGB, as stored. They are converted only if they are asked for."""
        pixels = self._frame.to_ndarray(format="rgb24")
        transposed, down, across = self._orientation
        upright = (pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across]
        return np.ascontiguousarray(upright, np.uint8)


@dataclass
class _Clock:
    """Turns timestamps into times that always rise, although a recorder's clock may start anew."""

    longest_gap: float
    offset: float | None = None
    """What is added to a timestamp. By default, it makes the first time 0."""
    last: float | None = None
    restarts: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    """The times at which a frame was due, but none came."""
    _offset_before: float | None = None

    def time(self, stamp: float | None, step: float) -> float:
        """The time of the next frame, which normally comes `step` seconds after the last."""
        due = 0 if self.last is None else self.last + step
        before, self._offset_before = self._offset_before, None
        if stamp is not None:
            if self.offset is None:
                self.offset = due - stamp
            elif before is not None and self._follows(stamp + before):
                self.offset = before  # The last timestamp was a stray one, and no new start.
                self.restarts.pop()
            elif not self._follows(stamp + self.offset):
                self._offset_before, self.offset = self.offset, due - stamp
                self.restarts.append(due)
        self.last = due if stamp is None else stamp + (self.offset or 0)
        if self.last > due + step / 2:
            self.gaps.append(due)
        return self.last

    def _follows(self, time: float) -> bool:
        return self.last is None or _TICK < time - self.last <= self.longest_gap


class VideoReader:
    """The pictures of an open video. Whatever cannot be decoded is skipped, and told in `notes`."""

    def __init__(self, path: Path, container: Any) -> None:
        import av

        if (stream := container.streams.best("video")) is None:
            raise InputError(f"{path}: holds no pictures. Give a video with some.")
        self._path, self._container, self._stream = path, container, stream
        self.rate: Fraction = stream.guessed_rate or Fraction(25)
        is_bare = container.format.flags & av.format.Flags.no_timestamps.value
        self.is_timed = bool(not is_bare or stream.codec_context.framerate)
        """If not, `rate` and the pictures' times are made up, and serve only to play it."""
        stated = float(stream.duration * stream.time_base) if stream.duration else 0
        self.expected_frames: int = stream.frames or round(stated * self.rate)
        """What the file says of itself, or 0. It may be wrong."""
        self._is_mpeg = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._stated = stated or (container.duration or 0) / av.time_base * (
            len(container.streams) == 1
        )
        self._clock = _Clock(_LONGEST_GAP if self._is_mpeg else math.inf)
        self._lost: list[float] = []
        """The timestamps of packets that failed, and that no later frame has passed yet."""
        self._skipped: list[int] = []
        self._patched: list[int] = []

    def __iter__(self) -> Iterator[Picture]:
        stream, number = self._stream, 0
        aspect = stream.sample_aspect_ratio or 1
        for frame in self._decode():
            # AVI stores only the order of decoding, from which FFmpeg's `pts` is a guess.
            is_avi = self._container.format.name == "avi"
            ticks = frame.dts if is_avi else frame.pts
            if number == 0 and self._lost and stream.start_time is not None and not is_avi:
                self._clock.offset = -float(stream.start_time * stream.time_base)
            passed = bisect.bisect(self._lost, math.inf if ticks is None else ticks)
            self._skipped += range(number, number + passed)
            number, self._lost = number + passed, self._lost[passed:]
            if frame.is_corrupt:
                self._patched.append(number)
            stamp = None if ticks is None else float(ticks * stream.time_base)
            orientation, shown = _Orientation.of(frame), (round(frame.width * aspect), frame.height)
            yield Picture(
                number,
                self._clock.time(stamp, float(1 / self.rate)),
                shown[::-1] if orientation.transposed else shown,
                frame,
                orientation,
            )
            number += 1
        self._skipped += range(number, number + len(self._lost))
        if self._clock.last is None:
            raise InputError(
                f"{self._path}: holds no picture that can be decoded. Export it again."
            )

    def notes(self) -> list[str]:
        """What was wrong with the video, once all of it has been read."""
        clock, notes = self._clock, []
        if self._skipped:
            frames = counted(len(self._skipped), "frame")
            notes.append(f"skipped {frames} that could not be decoded ({_few(self._skipped)})")
        elif self._is_mpeg and clock.gaps:
            notes.append(f"frames are missing at {_few(clock.gaps)} s")
        if self._patched:
            frames = counted(len(self._patched), "damaged frame")
            notes.append(f"the decoder patched up {frames} ({_few(self._patched)})")
        if clock.restarts:
            notes.append(f"its timestamps start anew at {_few(clock.restarts)} s, and time runs on")
        if self._is_mpeg and len(self._container.streams.video) > 1:
            notes.append(f"of its video streams, only number {self._stream.index} was read")
        end = (clock.last or 0) + float(2 / self.rate)
        if not self._is_mpeg and self._stated - end > _SLACK + len(self._lost) / self.rate:
            notes.append(f"its pictures end after {clock.last:.1f} s of {self._stated:.1f} s")
        return [f"{self._path}: {note}." for note in notes]

    def _decode(self) -> Iterator[Any]:
        import av

        for packet in self._packets():
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                if packet is not None:
                    bisect.insort(self._lost, -math.inf if packet.pts is None else packet.pts)

    def _packets(self) -> Iterator[Any]:
        """The stream's packets, and then None, which makes the decoder give up its last frames."""
        import av

        for _ in range(_MOST_READ_ERRORS):
            try:
                yield from (each for each in self._container.demux(self._stream) if each.size)
                break
            except av.FFmpegError:
                continue
        yield None


@contextmanager
def open_video(path: Path) -> Iterator[VideoReader]:
    """Open a video to read. Raises `InputError` if it is no video."""
    import av

    # The whitelist keeps a playlist that is named as a video from opening addresses.
    options = {"protocol_whitelist": "file"}
    try:
        container = av.open(str(path.resolve()), options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a whole video ({error}). Export it again.") from None
    with container:
        yield VideoReader(path, container)


@contextmanager
def write_video(file: Path, rate: Fraction) -> Iterator[Callable[[Image.Image, float], None]]:
    """Write H.264 in MP4. Yields a function that adds a picture at a time in seconds.

    The video has the first picture's size. Others are fitted into it, and keep their shape.
    """
    import av

    with av.open(str(file.resolve()), "w", format="mp4") as container:
        # Without B-frames, the file's length is right even when the times are uneven.
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "bf": "0"})
        stream.pix_fmt = "yuv420p"
        stream.codec_context.time_base = _TICK
        size: tuple[int, int] | None = None

        def add(picture: Image.Image, seconds: float) -> None:
            nonlocal size
            if size is None:
                size = picture.size
                stream.width, stream.height = (side + side % 2 for side in size)  # As H.264 needs.
            fitted = picture if picture.size == size else ImageOps.pad(picture, size)
            frame = av.VideoFrame.from_ndarray(np.asarray(fitted), format="rgb24")
            frame.pts, frame.time_base = round(seconds / _TICK), _TICK
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())


def _few(numbers: list[int] | list[float]) -> str:
    more = " and more" * (len(numbers) > _MOST_NAMED)
    return ", ".join(str(round(each, 2)) for each in numbers[:_MOST_NAMED]) + more
