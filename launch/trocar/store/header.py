"""What a record says of its sweep as a whole."""

from dataclasses import dataclass, field
from typing import Any

from trocar_trainables import InputError

FORMAT = 2


@dataclass(frozen=True)
class Environment:
    """The libraries and the user's files that one or more runs of a sweep trained with."""

    versions: dict[str, str]
    files: dict[str, str]
    """The hash of each of the user's modules and weights files."""
    accepted: list[str] = field(default_factory=list)
    """The files that differ from the environment before, which the user said changes no result."""
    moved: dict[str, str] = field(default_factory=dict)
    """Where each weights file now lies that is no longer where the sweep's space has it."""


@dataclass(frozen=True)
class Header:
    """It is rewritten when a run starts and ends."""

    id: str
    space: dict[str, Any]
    directions: dict[str, str]
    fingerprint: str | None
    """Of the data."""
    environments: list[Environment]
    """Oldest first. A run adds one if it differs from the last."""
    metrics_version: int
    """The pipeline's, when the sweep began. Scores of different versions do not compare."""
    finished: bool = False
    seconds: float = 0
    began_as: int = FORMAT
    """The format in which the sweep was first recorded."""
    format: int = FORMAT

    @property
    def versions(self) -> dict[str, str]:
        """The libraries' versions in the first run."""
        return self.environments[0].versions

    @staticmethod
    def read(stored: dict[str, Any]) -> "Header":
        """From a study's attribute, in this format or an earlier one."""
        if stored["format"] > FORMAT:
            raise InputError("this sweep was recorded by a newer trocar. Upgrade to open it.")
        if stored["format"] == 1:
            stored = _from_format_1(stored)
        fields = stored.copy()
        fields["environments"] = [Environment(**each) for each in stored["environments"]]
        return Header(**fields)


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key != "versions"} | {
        "environments": [{"versions": stored["versions"], "files": {}}],
        "metrics_version": 1,
        "began_as": 1,
        "format": FORMAT,
    }
