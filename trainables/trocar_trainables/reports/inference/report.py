"""A sequence's captions as a report, and as subtitles."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import add
from statistics import fmean

from trocar_trainables.reports.data.instruments import Instruments
from trocar_trainables.reports.data.timing import find_spans, longest_gap
from trocar_trainables.reports.inference.exporting import ReportSettings
from trocar_trainables.wording import counted

_DOUBTFUL = 0.6
"""A span with a lower confidence is marked."""


@dataclass(frozen=True)
class Line:
    """What is said of one frame."""

    frame: str
    seconds: float
    """The frame's number, if its time is not known."""
    caption: str = ""
    confidence: float | None = None
    """None for a frame without boxes, about which nothing is said."""


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    lines: Sequence[Line]
    confidence: float | None

    @property
    def is_doubtful(self) -> bool:
        return self.confidence is not None and self.confidence < _DOUBTFUL

    @property
    def text(self) -> str:
        if self.confidence is None:
            return "(no boxes)"
        return f"{self.lines[0].caption.capitalize()}.{' (doubtful)' * self.is_doubtful}"


def make_spans(
    lines: Sequence[Line], settings: ReportSettings, end: float | None = None
) -> list[Span]:
    """A span lasts until the next frame. Before a break, its last frame counts for one step.

    `end` is that of the recording, if it is known.
    """
    seconds = [line.seconds for line in lines]
    step = min((after - before for before, after in pairwise(seconds)), default=0)
    longest = longest_gap(seconds)
    ends = [b if b - a <= longest else a + step for a, b in pairwise(seconds)]
    ends.append(end or seconds[-1] + step)
    spans = []
    for rows in find_spans([(line.caption, line.confidence is None) for line in lines], seconds):
        own = [lines[row] for row in rows]
        chances = [line.confidence for line in own if line.confidence is not None]
        if settings.calibration:
            chances = list(map(settings.calibration.chance, chances))
        spans.append(Span(own[0].seconds, ends[rows[-1]], own, fmean(chances) if chances else None))
    return spans


def format_report(
    name: str, spans: Sequence[Span], settings: ReportSettings, is_timed: bool
) -> str:
    """Which instrument was in use when, and then a row for each span.

    Unless the frames' times are known, their names and counts stand in.
    """
    meaning = "It is not calibrated: it is the geometric mean of the words' probabilities."
    if settings.calibration:
        claim = "names just the instruments in use" if settings.instruments else "is right"
        meaning = f"It is the chance that a caption {claim}, as on the validation videos."
    parts = [
        f"Report on {name}\nWritten by a research model. Not for clinical use.\n",
        *filter(None, [_summary(spans, Instruments(settings.instruments), is_timed)]),
        _timeline(spans, is_timed),
        f"A span with a confidence under {_DOUBTFUL} is doubtful.\n{meaning}\n",
    ]
    if not is_timed:
        parts.append("The frames' times are not known. `trocar predict --fps` gives them.\n")
    return "\n".join(parts)


def format_subtitles(spans: Sequence[Span]) -> str:
    """In WebVTT."""

    def stamp(seconds: float) -> str:
        whole, thousandths = divmod(round(1000 * seconds), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{thousandths:03}"

    cues = (f"{stamp(s.start)} --> {stamp(s.end)}\n{html.escape(s.text, False)}\n" for s in spans)
    return "\n".join(["WEBVTT\n", *cues])


def _summary(spans: Sequence[Span], instruments: Instruments, is_timed: bool) -> str:
    periods: dict[str, list[list[Span]]] = {}
    for span in spans:
        for name in sorted(instruments.named_in(span.lines[0].caption)):
            own = periods.setdefault(name, [])
            if not own or own[-1][-1].end != span.start:
                own.append([])
            own[-1].append(span)
    rows = [("Instrument", "In all", "In use")]
    for name, own in periods.items():
        if is_timed:
            total = _clock(sum(period[-1].end - period[0].start for period in own))
            places = [_between(period[0].start, period[-1].end) for period in own]
        else:
            total = counted(sum(len(span.lines) for period in own for span in period), "frame")
            places = [_frames(period[0], period[-1]) for period in own]
        marks = (" (doubtful)" * all(span.is_doubtful for span in period) for period in own)
        rows.append((name.replace("_", " "), total, ", ".join(map(add, places, marks))))
    return _table(rows) if periods else ""


def _timeline(spans: Sequence[Span], is_timed: bool) -> str:
    rows = [("Time", "Span", "Frames", "Confidence", "What happens")]
    for before, span in pairwise([None, *spans]):
        assert span is not None
        if before and before.end < span.start:
            rows.append((_between(before.end, span.start), "", "0", "", "(no frames)"))
        confidence = "" if span.confidence is None else f"{span.confidence:.2f}"
        time = _between(span.start, span.end)
        rows.append((time, _frames(span, span), str(len(span.lines)), confidence, span.text))
    return _table(rows if is_timed else [row[1:] for row in rows])


def _frames(first: Span, last: Span) -> str:
    return " – ".join(dict.fromkeys((first.lines[0].frame, last.lines[-1].frame)))


def _between(start: float, end: float) -> str:
    return f"{_clock(start)} – {_clock(end)}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
