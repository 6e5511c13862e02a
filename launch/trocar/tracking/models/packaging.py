"""Writing an export as an MLflow pyfunc model, and reading such a model's folder."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, infer_signature

from trocar.errors import RunError
from trocar.tracking.artifacts import files_in
from trocar_spaces import Space
from trocar_trainables.environment import environment
from trocar_trainables.exports import ModelInfo
from trocar_trainables.hashing import digest, hash_file
from trocar_trainables.pipeline import pipeline_module
from trocar_trainables.user_code.sources import own_modules

_PIPELINE_CODE = "pipeline"
"""The model's folder for a copy of the user's pipeline, which `trocar predict` needs."""
_VALIDATION = "validation.json"
"""The model's file of digests of its validation videos."""
_LOGGED = "trocar.logged"
"""In the metadata of a model that a script logged itself."""
CARD = "model_card.md"


def write_model(export: Path, space: Space, validation_digests: Iterable[str], model: Path) -> None:
    """Write an MLflow model into the new folder `model`. It holds no path of this machine."""
    info = ModelInfo.read(export)
    example = pd.DataFrame(info.example)
    # A build's local label, such as +cu130, would tie the model to one kind of machine.
    pins = (f"{name}=={version(name).split('+')[0]}" for name in ("mlflow", *info.requirements))
    # Under `uv run`, MLflow would copy the user's project files in.
    with environment({"MLFLOW_UV_AUTO_DETECT": "false"}):
        mlflow.pyfunc.save_model(
            str(model),
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"export": str(export)},
            signature=infer_signature(example),
            input_example=example,
            pip_requirements=list(pins),
            metadata={"trocar.pipeline": space.pipeline, "trocar.sweep": space.name},
        )
    _remove_paths(model)
    (model / _VALIDATION).write_text(json.dumps(sorted(set(validation_digests))), encoding="utf-8")
    for name, file in own_modules([pipeline_module(space.pipeline)]).items():
        (model / _PIPELINE_CODE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, model / _PIPELINE_CODE / name)


def copy_logged(logged: Path, space: Space, model: Path) -> "ModelFolder":
    """Copy a script's model into the new folder `model`, without its ties to the trial's store."""
    shutil.copytree(logged, model)
    description = Model.load(model)
    description.artifact_path = description.run_id = description.model_id = None
    ours = {"trocar.pipeline": space.pipeline, "trocar.sweep": space.name, _LOGGED: True}
    description.metadata = (description.metadata or {}) | ours
    description.save(str(model / "MLmodel"))
    _remove_paths(model)
    return ModelFolder(model, ours)


def _remove_paths(model: Path) -> None:
    """Remove the paths that the files were copied from. MLflow notes them but never uses them."""
    description = Model.load(model)
    flavor = description.flavors.get(mlflow.pyfunc.FLAVOR_NAME, {})
    if code := flavor.get("model_code_path"):
        flavor["model_code_path"] = Path(code).name
    for artifact in flavor.get("artifacts", {}).values():
        artifact["uri"] = artifact["path"]
    description.save(str(model / "MLmodel"))
    # Bytecode holds its source's path.
    for folder in list(model.rglob("__pycache__")):
        shutil.rmtree(folder)


def hash_export(export: Path, pattern: str = "*") -> str:
    """A hash of the names and content of an export's files, or of those that match."""
    files = (p for p in export.rglob(pattern) if p.is_file() and "__pycache__" not in p.parts)
    return digest({file.relative_to(export).as_posix(): hash_file(file) for file in files})


def check_loading(model: Path) -> None:
    """Make sure that a model gives its checkpoint's outputs in a new process, on a CPU."""
    ended = subprocess.run(
        [sys.executable, "-B", "-P", str(Path(__file__).with_name("load_check.py")), str(model)],
        cwd=model,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    if ended.returncode:
        cause = "\n".join(ended.stderr.splitlines()[-8:])
        raise RunError(
            f"the logged model fails in a clean process, so no alias has moved:\n{cause}"
        )


@dataclass(frozen=True)
class ModelFolder:
    """A model's folder, as fetched from MLflow."""

    folder: Path
    metadata: dict[str, Any]

    @staticmethod
    def of(model: Path) -> "ModelFolder | None":
        """None for a model that trocar did not make."""
        metadata = (Model.load(model).metadata if (model / "MLmodel").exists() else None) or {}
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
        return _LOGGED in self.metadata

    @cached_property
    def content(self) -> str:
        """The hash of its export, or else of all that a script logged but the time and the id."""
        if not self.is_logged:
            return hash_export(self.export)
        notes = ("MLmodel", CARD, "registered_model_meta")
        hashes = {k: hash_file(file) for k, file in files_in(self.folder).items() if k not in notes}
        return digest([hashes, Model.load(self.folder).flavors])

    @property
    def validation_digests(self) -> list[str]:
        """The digests of its validation videos. A model with a format-1 export has none."""
        file = self.folder / _VALIDATION
        return list(json.loads(file.read_bytes())) if file.exists() else []

    @property
    def pipeline_code(self) -> Path:
        """The folder with a copy of the user's pipeline. A built-in pipeline's model has none."""
        return self.folder / _PIPELINE_CODE
