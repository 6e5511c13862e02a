"""`trocar spaces`: the shipped spaces."""

from trocar_spaces import shipped_spaces
from trocar_trainables import InputError
from trocar_trainables.wording import suggest


def spaces(name: str | None = None) -> dict[str, str]:
    """Read the spaces that ship with trocar.

    Args:
        name: The one to read. Left out, all are read.

    Returns:
        Each space's YAML text, by name.

    Raises:
        InputError: No shipped space has that name.
    """
    shipped = shipped_spaces()
    if name is not None and name not in shipped:
        raise InputError(f"no shipped space {name!r}: {suggest(name, shipped)}")
    return {key: file.read_text("utf-8") for key, file in shipped.items() if name in (None, key)}
