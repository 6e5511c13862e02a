"""`trocar schema`: the format of a space file, for editors."""

from typing import Any

from trocar_spaces import Space


def schema() -> dict[str, Any]:
    """Return the JSON Schema of a space file, with which an editor can check and complete one."""
    return Space.model_json_schema() | {"required": ["pipeline"]}
