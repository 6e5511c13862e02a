"""Finding classes by the names that a space gives them."""

import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from trocar_trainables.errors import InputError


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the closest known one, or else all of them."""
    known = list(known)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known)}." if known else "there are none to choose from."


def import_named(name: str, built_in: Mapping[str, Any], kind: str) -> Any:
    """Return a class from the table `built_in`, or the one that `module:Class` names."""
    target = built_in.get(name, name)
    if not isinstance(target, str):
        return target
    if ":" not in target:
        raise InputError(
            f"unknown {kind} {name!r}: {suggest(name, built_in)} Name your own as module:Class."
        )
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the {kind} {name!r}: {error}. Put its module beside the space file "
            "or in the working folder, or install it."
        ) from error
