"""Finding classes by the names that a space gives them."""

import pkgutil
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.user_code.scripts import as_script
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
    module = target.partition(":")[0]
    try:
        with nullcontext() if module in sys.modules else as_script(module):
            return pkgutil.resolve_name(target)
    except SystemExit:
        raise InputError(
            f"cannot import the {kind} {name!r}: {module} exits as it is imported, as parse_args() "
            'does when it needs arguments. Move that code under `if __name__ == "__main__":`, and '
            "take the values from `Params`."
        ) from None
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the {kind} {name!r}: {error}. Put its module beside the space file "
            "or in the working folder, or install it."
        ) from error
