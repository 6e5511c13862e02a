"""Keeping the defaults that a sweep began with, after its pipeline's have changed.

Comparing a trial's stored parameters with what its given ones resolve to today shows which defaults
have changed. Only those are put back. Handing the pipeline all the resolved values instead would
run its validators on their own output, which one that converts a unit does not survive.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from trocar.store.header import FORMAT
from trocar_spaces import Space

Params = dict[str, Any]
Key = tuple[Any, ...]
"""The keys that lead to a value in `params`, each after the name of the component that has it."""

_LEFT_OUT: Any = object()


class FormerDefaults:
    """The defaults of a space's pipeline that have changed since its trials were stored.

    Args:
        space: The sweep's space.
        stored: Pairs of a trial's given parameters and what they resolved to at the time.
        began_as: The format in which the sweep was first recorded.
    """

    def __init__(
        self, space: Space, stored: Iterable[tuple[Params, Params]], began_as: int
    ) -> None:
        self._space = space
        self._former: dict[tuple[Key, str], Any] = {}
        """Each former default, by its key and the `repr` of its present default."""
        examples = [pair for each in range(began_as, FORMAT) for pair in _examples(space, each)]
        self._is_earlier_built_in = bool(examples)
        for given, then in [*stored, *examples]:
            with suppress(ValidationError):
                self._compare(given, then, space.resolve(given), ())

    def restore(self, params: Params) -> Params:
        """`params`, with the former value of each changed default that they leave out."""
        if not self._former:
            return params
        if self._is_earlier_built_in and params.get("normalization") is None:
            # Its `null` asks for the default, just as leaving it out does.
            params = {key: value for key, value in params.items() if key != "normalization"}
        restored: Params = self._restore(params, self._space.resolve(params), ())
        return restored

    def _compare(self, given: Any, then: Any, now: Any, key: Key) -> None:
        if then == now:
            return
        # A list that is left out is one value: it may stand for a set, in any order.
        if _is_same_kind(then, now) and not (given is _LEFT_OUT and isinstance(now, list)):
            before = _members(then)
            for name, member in _members(now).items():
                if name in before:
                    own = _given_member(given, name, member)
                    self._compare(own, before[name], member, (*key, _name(now), name))
        elif given is _LEFT_OUT and _can_be_given(then):
            self._former.setdefault((key, repr(now)), then)

    def _restore(self, given: Any, now: Any, key: Key) -> Any:
        if given is _LEFT_OUT and (key, repr(now)) in self._former:
            return self._former[key, repr(now)]
        changed = {}
        for name, member in _members(now).items():
            own = _given_member(given, name, member)
            if (restored := self._restore(own, member, (*key, _name(now), name))) is not own:
                changed[name] = restored
        if not changed:
            return given
        # A short form, such as a component's bare name, is written out to hold the changes.
        members = _members(given if type(given) is type(now) else now) | changed
        return members if isinstance(now, dict) else list(members.values())


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _given_member(given: Any, name: Any, resolved: Any) -> Any:
    """What `given` says of one member. The short form `cbs: false` gives the one that is False."""
    if type(given) is type(resolved) and given == resolved and not _members(given):
        return given
    return _members(given).get(name, _LEFT_OUT)


def _name(value: Any) -> str:
    return str(_members(value).get("name"))


def _is_same_kind(then: Any, now: Any) -> bool:
    if isinstance(then, list) and isinstance(now, list):
        return len(then) == len(now)
    return isinstance(then, dict) and isinstance(now, dict) and _name(then) == _name(now)


def _can_be_given(value: Any) -> bool:
    """Whether a stored default is usable: not an object's `repr`, nor a path that has gone."""
    if not isinstance(value, str):
        return True
    return not value.startswith("<") and (not value.startswith("/") or Path(value).exists())


def reports_in_format_2(resolved: Params) -> Params:
    """The reports pipeline's resolved parameters, as they were written under format 2."""
    added = ("normalization", "drop_regions")
    former = resolved | {
        part: {key: value for key, value in resolved[part].items() if key not in added}
        for part in ("regions", "extractor", "captioner")
    }
    former["captioner"]["max_regions"] = resolved["captioner"]["max_regions"] or 6
    return former


def _examples(space: Space, version: int) -> list[tuple[Params, Params]]:
    """The built-in pipelines' defaults under an earlier format, which its records do not show."""
    model = space.pipeline_class().Params
    if not model.__module__.startswith("trocar_trainables."):
        return []
    file = Path(__file__).with_name(f"format_{version}_defaults.yaml")
    examples = yaml.safe_load(file.read_bytes())
    return [(each["given"], each["resolved"]) for each in examples[model.__name__]]
