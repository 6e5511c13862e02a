"""Putting the values that a script prints, logs or returns together into epochs."""

import re
from collections.abc import Sequence
from typing import Any

from trocar_trainables.adapters.script import Script
from trocar_trainables.errors import InputError
from trocar_trainables.wording import some

Metrics = dict[str, float]

RETURNED, CALLED, _PRINTED = "returned", "called", "printed"
"""The sources of values besides MLflow and TensorBoard. `trocar.log` is the call."""


class Epochs:
    """Each value of the main objective is an epoch, which ends once it has the other metrics.

    `required` holds the objectives and the constrained metrics, with the main one first.
    """

    def __init__(self, script: Script, required: Sequence[str]) -> None:
        self._script, self._required = script, required
        self._patterns = {name: re.compile(text, re.M) for name, text in script.patterns.items()}
        self._sources = dict.fromkeys(script.patterns, _PRINTED)
        """A metric counts only from where it came first, since a script may log it twice."""
        self._expected = set(script.metrics)
        self._values: Metrics = {}
        self._earlier: Metrics = {}
        self._logged: dict[str, None] = {}

    @property
    def is_midway(self) -> bool:
        return self._required[0] in self._values

    @property
    def left_over(self) -> Metrics:
        """What has come since the last epoch, such as a test score at the end."""
        return self._values

    def from_output(self, text: str) -> list[Metrics]:
        found = (
            (match.start(), name, match[match.lastindex or 0])
            for name, pattern in self._patterns.items()
            for match in pattern.finditer(text)
        )
        return [
            epoch
            for _, name, value in sorted(found)
            for epoch in self._add({name: _number(name, value)})
        ]

    def from_message(self, message: dict[str, Any]) -> list[Metrics]:
        source, values = message["source"], message["values"]
        self._logged |= dict.fromkeys(message.get("names", values))
        if source == CALLED and not values:
            # A trainer's callback announces itself so, before the trainer's own logger is heard.
            self._sources = dict.fromkeys(self._script.metrics, CALLED) | self._sources
        own = {k: v for k, v in values.items() if self._sources.setdefault(k, source) == source}
        if source == RETURNED:
            is_reported = self._sources.get(self._required[0], source) != source
            self._values |= own
            return [] if is_reported else [self._take()]
        return self._add(own)

    def rest(self) -> list[Metrics]:
        """The epoch that was still short of a metric when the script ended."""
        return [self._take()] if self.is_midway else []

    def why_none(self) -> str:
        """Why there has been no epoch."""
        name = self._required[0]
        if pattern := self._script.patterns.get(name):
            return f"The pattern of {name!r} never matched: {pattern}"
        logged = f", only {some(self._logged, 20)}" * bool(self._logged)
        if self._script.reads_logs:
            return (
                f"It logged no {name!r} to MLflow, to TensorBoard or with trocar.log{logged}. To "
                "read it from the output, give the metric a `pattern`."
            )
        return f"It gave no {name!r}. Return it, yield it, or pass it to trocar.log."

    def _add(self, values: Metrics) -> list[Metrics]:
        ended = []
        if self.is_midway and values.keys() & self._values.keys():
            # The next epoch has begun. A metric that has not come is not waited for again.
            self._expected &= self._values.keys()
            ended.append(self._take())
        self._values |= values
        if self._values.keys() >= self._expected:
            ended.append(self._take())
        return ended

    def _take(self) -> Metrics:
        """A required metric that comes less often, such as a model's size, keeps its value."""
        values, self._values = self._earlier | self._values, {}
        self._earlier = {name: values[name] for name in self._required[1:] if name in values}
        return values


def _number(name: str, text: str) -> float:
    try:
        return float(text.rstrip(".,%"))
    except ValueError:
        raise InputError(
            f"metrics.{name}: the pattern took {text[:80]!r}, which is no number. Put its group "
            "around the number alone."
        ) from None
