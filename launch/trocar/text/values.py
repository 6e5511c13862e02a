"""Scores, times and parameters as text, for the terminal, MLflow and reports."""

import json
from collections.abc import Iterator, Sequence
from typing import Any


def number(value: float) -> str:
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted keys. A component's name goes under `loss`, not `loss.name`."""
    if not isinstance(value, dict) or not value:
        yield name, value
        return
    for key, member in value.items():
        yield from flatten(member, name if key == "name" and name else f"{name}.{key}".lstrip("."))


def as_text(value: Any) -> str:
    """Text as it is and anything else as JSON, cut to the 6,000 characters that MLflow takes."""
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:6000]


def brief(value: Any) -> str:
    """As `as_text`, with a float rounded to three digits."""
    return f"{value:.3g}" if isinstance(value, float) else as_text(value)


def breach_text(broken: Sequence[str]) -> str:
    """What follows a score that cannot win, as in `, breaks the limit on latency_ms`."""
    return f", breaks the limit on {' and '.join(broken)}" if broken else ""
