from trocar_trainables.reports.inference.exporting import ReportSettings
from trocar_trainables.reports.inference.report import (
    Line,
    format_report,
    format_subtitles,
    make_spans,
)
from trocar_trainables.reports.metrics.calibration import Calibration

LINES = [
    Line("1", 1, "hook is idle", 0.7),
    Line("2", 2, "hook is idle", 0.9),
    Line("3", 3),
    Line("4", 4, "hook is <b> --> cut", 0.9),
    Line("5", 5, "clip applier and hook are idle", 0.3),
    Line("3700", 3700, "hook is idle", 0.9),
]
SETTINGS = ReportSettings(["clip_applier", "hook"])


def test_a_report_has_a_summary_times_breaks_and_doubts():
    report = format_report("s", make_spans(LINES, SETTINGS), SETTINGS, is_timed=True)
    assert [" ".join(row.split()) for row in report.splitlines()[3:-3]] == [
        "Instrument In all In use",
        "hook 0:05 0:01 – 0:03, 0:04 – 0:06, 1:01:40 – 1:01:41",
        "clip applier 0:01 0:05 – 0:06 (doubtful)",
        "",
        "Time Span Frames Confidence What happens",
        "0:01 – 0:03 1 – 2 2 0.80 Hook is idle.",
        "0:03 – 0:04 3 1 (no boxes)",
        "0:04 – 0:05 4 1 0.90 Hook is <b> --> cut.",
        "0:05 – 0:06 5 1 0.30 Clip applier and hook are idle. (doubtful)",
        "0:06 – 1:01:40 0 (no frames)",
        "1:01:40 – 1:01:41 3700 1 0.90 Hook is idle.",
    ]


def test_frames_stand_in_for_times_that_are_not_known():
    report = format_report("s", make_spans(LINES, SETTINGS), SETTINGS, is_timed=False)
    assert [" ".join(row.split()) for row in report.splitlines()[3:-5]] == [
        "Instrument In all In use",
        "hook 5 frames 1 – 2, 4 – 5, 3700",
        "clip applier 1 frame 5 (doubtful)",
        "",
        "Span Frames Confidence What happens",
        "1 – 2 2 0.80 Hook is idle.",
        "3 1 (no boxes)",
        "4 1 0.90 Hook is <b> --> cut.",
        "5 1 0.30 Clip applier and hook are idle. (doubtful)",
        "0 (no frames)",
        "3700 1 0.90 Hook is idle.",
    ]


def test_doubt_follows_the_calibrated_confidence():
    sceptical = ReportSettings([], calibration=Calibration(slope=1, intercept=-3))
    assert make_spans(LINES[:2], sceptical)[0].is_doubtful


def test_subtitles_keep_text_as_text():
    assert format_subtitles(make_spans(LINES[3::2], SETTINGS, end=3700.04)) == (
        "WEBVTT\n\n00:00:04.000 --> 01:01:40.000\nHook is &lt;b&gt; --&gt; cut.\n\n"
        "01:01:40.000 --> 01:01:40.040\nHook is idle.\n"
    )
