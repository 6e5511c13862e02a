"""Reading a model's folder, which needs no MLflow."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from trocar.tracking.artifacts import files_in
from trocar_trainables.hashing import digest, hash_file

PIPELINE_CODE = "pipeline"
"""The model's folder for a copy of the user's pipeline, which `trocar predict` needs."""
VALIDATION = "validation.json"
"""The model's file of digests of its validation videos."""
LOGGED = "trocar.logged"
"""In the metadata of a model that a script logged itself."""
CARD = "model_card.md"


def hash_export(export: Path, pattern: str = "*") -> str:
    """A hash of the names and content of an export's files, or of those that match."""
    files = (p for p in export.rglob(pattern) if p.is_file() and "__pycache__" not in p.parts)
    return digest({file.relative_to(export).as_posix(): hash_file(file) for file in files})


def _description(model: Path) -> dict[str, Any]:
    return dict(yaml.safe_load((model / "MLmodel").read_bytes()))


@dataclass(frozen=True)
class ModelFolder:
    """A model's folder, as fetched from MLflow."""

    folder: Path
    metadata: dict[str, Any]

    @staticmethod
    def of(model: Path) -> "ModelFolder | None":
        """None for a model that trocar did not make."""
        metadata = (
            _description(model).get("metadata") if (model / "MLmodel").exists() else None
        ) or {}
        return ModelFolder(model, metadata) if "trocar.pipeline" in metadata else None

    @property
    def export(self) -> Path:
        return self.folder / "artifacts" / "export"

    @property
    def pipeline_name(self) -> str:
        return str(self.metadata["trocar.pipeline"])

    @property
    def is_logged(self) -> bool:
        """Whether a script logged it, in which case it has no export."""
        return LOGGED in self.metadata

    @cached_property
    def content(self) -> str:
        """The hash of its export, or else of all that a script logged but the time and the id."""
        if not self.is_logged:
            return hash_export(self.export)
        notes = ("MLmodel", CARD, "registered_model_meta")
        hashes = {k: hash_file(file) for k, file in files_in(self.folder).items() if k not in notes}
        return digest([hashes, _description(self.folder)["flavors"]])

    @property
    def validation_digests(self) -> list[str]:
        """The digests of its validation videos. A model with a format-1 export has none."""
        file = self.folder / VALIDATION
        return list(json.loads(file.read_bytes())) if file.exists() else []

    @property
    def pipeline_code(self) -> Path:
        """The folder with a copy of the user's pipeline. A built-in pipeline's model has none."""
        return self.folder / PIPELINE_CODE
