"""Telling the members that trocar asks of a class from ordinary ones that share their names."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Real
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class Fact:
    """A class attribute whose value passes a test."""

    wording: str
    test: Callable[[Any], bool]

    def describe(self, name: str) -> str:
        return self.wording

    def fits(self, owner: type, name: str) -> bool:
        return self.test(getattr(owner, name))


MODEL = Fact("a pydantic model", lambda x: isinstance(x, type) and issubclass(x, BaseModel))
NUMBER = Fact("a number", lambda x: isinstance(x, Real))
FLAG = Fact("True or False", lambda x: isinstance(x, bool))
NAME = Fact("a name", lambda x: isinstance(x, str))
NAMES = Fact("a tuple of names", lambda x: _each_is(x, NAME.test))
GROUPS = Fact("a tuple of tuples of names", lambda x: _each_is(x, NAMES.test))


@dataclass(frozen=True)
class Method:
    """A method that can be called with these parameters, whatever it names them."""

    parameters: str
    """They begin with `self`, or with `cls` if trocar calls it without an instance."""
    options: Collection[str] = ()
    """Further parameters, which are given by name to a method that has them."""

    def describe(self, name: str) -> str:
        kind = "class method" if self.parameters.startswith("cls") else "method"
        return f"a {kind} `{name}({self.parameters})`"

    def fits(self, owner: type, name: str) -> bool:
        receiver, *arguments = self.parameters.split(", ")
        stored = inspect.getattr_static(owner, name, None)
        given = [receiver, *arguments] if receiver == "self" else arguments
        try:
            signature = inspect.signature(getattr(owner, name))
            further = list(signature.parameters)[len(given) :]
            signature.bind(*given, **{each: None for each in further if each in self.options})
        except (TypeError, ValueError):
            return False
        if isinstance(stored, classmethod | staticmethod | functools.partial) or inspect.ismethod(
            stored
        ):
            return receiver == "cls"
        # On its class, `inspect(self, batch)` takes two arguments, as `inspect(data, cache)` does.
        first = next(iter(signature.parameters.values()))
        wants_instance = first.name == "self" or first.kind is first.VAR_POSITIONAL
        return inspect.isroutine(stored) if receiver == "self" else not wants_instance


def _each_is(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, Collection) and all(map(test, value))


def overrides_only(owner: type, name: str, partner: str) -> bool:
    """Whether a subclass replaces the member `name`, and inherits its `partner`."""
    definers = (vars(base) for base in owner.__mro__ if {name, partner} & vars(base).keys())
    return partner not in next(definers, ())


def own_members(owner: type) -> list[str]:
    """A class's public members, less those that it inherits from other modules."""
    bases = (base for base in owner.__mro__ if base.__module__ == owner.__module__)
    return sorted({name for base in bases for name in vars(base) if not name.startswith("_")})
