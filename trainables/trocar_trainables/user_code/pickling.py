"""Taking a function from a notebook or a running program to other processes."""

import dis
import functools
import logging
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.storage.objects import Objects


@dataclass(frozen=True)
class Pickled:
    place: Objects
    key: str
    fingerprint: str
    """Changes with the code and the values that no module holds."""
    modules: frozenset[str]
    """Those that it uses."""

    def load(self) -> Any:
        function, in_main = pickle.loads(self.place.local(self.key).read_bytes())
        # There, `pickle` and `multiprocessing` look for the classes and functions that it uses.
        vars(sys.modules["__main__"]).update(in_main)
        return function


OFFERED: dict[str, tuple[Callable[..., Any], Pickled]] = {}
"""The functions that are being swept from this process, by the name that their space gives."""


@contextmanager
def offering(function: Callable[..., Any], place: Objects) -> Iterator[str]:
    """In this block, workers that see `place` find the function. Yields its `module:name`."""
    import cloudpickle

    named = function.func if isinstance(function, functools.partial) else function
    name = f"{named.__module__}:{getattr(named, '__name__', type(named).__name__)}"
    key, parts = f"function-{uuid.uuid4().hex}.pickle", _Parts()
    fingerprint = digest(parts.of(function))
    try:
        try:
            with place.local(key).open("wb") as stream:
                cloudpickle.dump((function, parts.in_main), stream)
        except (pickle.PickleError, TypeError, AttributeError) as error:
            raise InputError(
                f"{name} uses something that cannot go to another process: {error}. Create that "
                "inside the function."
            ) from None
        place.send(key)
        OFFERED[name] = function, Pickled(place, key, fingerprint, frozenset(parts.modules))
        yield name
    finally:
        OFFERED.pop(name, None)
        with suppress(OSError):
            place.delete(key)


class _Parts:
    """Describes a value alike in every process, which a pickle does not."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.in_main: dict[str, Any] = {}
        self._seen: dict[int, Any] = {}

    def of(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | str | bytes | PurePath | range):
            return repr(value)
        if isinstance(value, set | frozenset):
            return sorted(map(str, map(self.of, value)))
        if isinstance(value, tuple):
            return [self.of(each) for each in value]
        if id(value) in self._seen:
            return "as before"
        self._seen[id(value)] = value
        if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
            self.in_main[value.__qualname__] = value
        match value:
            case list() | dict():
                return self.of(tuple(value.items() if isinstance(value, dict) else value))
            case ModuleType():
                self.modules.add(value.__name__)
                return value.__name__
            case FunctionType() | type() if _is_importable(value):
                self.modules.add(value.__module__)
                return value.__qualname__
            case FunctionType():
                return self._function(value)
            case type():
                members = (item for item in vars(value).items() if item[0] != "__firstlineno__")
                return self.of((value.__bases__, *members))
            case CodeType():
                return self.of((value.co_code, value.co_names, value.co_consts))
            case functools.partial():
                return self.of((value.func, value.args, value.keywords))
            case MethodType():
                return self.of((value.__func__, value.__self__))
        if hasattr(value, "__array__"):
            import joblib
            import numpy as np

            # A tensor on a GPU, or one with a gradient, counts as any other object does.
            with suppress(TypeError, RuntimeError):
                return joblib.hash(np.asarray(value))
        # A library's private attributes are mostly caches, and a logger leads to all others.
        is_own = not _is_importable(type(value))
        state = {} if isinstance(value, logging.Logger) else getattr(value, "__dict__", {})
        return self.of((type(value), {k: v for k, v in state.items() if is_own or k[:1] != "_"}))

    def _function(self, function: FunctionType) -> Any:
        steps = list(_instructions(function.__code__))
        self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
        names = sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
        used = [function.__globals__.get(name) for name in names]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Its variable is not set yet.
                used.append(cell.cell_contents)
        return self.of((function.__code__, function.__defaults__, function.__kwdefaults__, *used))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _is_importable(named: FunctionType | type) -> bool:
    module = named.__module__
    return module != "__main__" and module in sys.modules and "<" not in named.__qualname__
