"""Finding classes by the names that a space gives them."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.wording import suggest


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
