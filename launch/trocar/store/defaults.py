"""Keeping the defaults that a sweep began with, after its pipeline's have changed.

Comparing a trial's stored parameters with what its given ones resolve to today shows which defaults
have changed. Only those are put back. Handing the pipeline all the resolved values instead would
run its validators on their own output, which one that converts a unit does not survive.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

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
    """

    def __init__(self, space: Space, stored: Iterable[tuple[Params, Params]]) -> None:
        self._space = space
        self._former: dict[tuple[Key, str], Any] = {}
        """Each former default, by its key and the `repr` of its present default."""
        for given, then in stored:
            with suppress(ValidationError):
                self._compare(given, then, space.resolve(given), ())

    def restore(self, params: Params) -> Params:
        """`params`, with the former value of each changed default that they leave out."""
        if not self._former:
            return params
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
