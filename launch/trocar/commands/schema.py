"""`trocar schema`: the format of a space file, for editors."""

from typing import Any

from trocar_spaces import Space


def schema() -> dict[str, Any]:
    """The JSON Schema of a space file, for editors."""
    return Space.model_json_schema() | {"required": ["pipeline"]}
