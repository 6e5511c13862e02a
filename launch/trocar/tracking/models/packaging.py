"""An export wrapped as an MLflow pyfunc model, and unwrapped again."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, infer_signature

from trocar.errors import RunError
from trocar.promotion.videos import video_digests
from trocar.store.home import Home
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_trainables import Evaluation, InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import BUILT_IN, Capabilities, Promotable, find_pipeline
from trocar_trainables.runtime.recipe import add_code
from trocar_trainables.support.environment import environment
from trocar_trainables.support.hashing import digest, hash_file
from trocar_trainables.support.sources import own_modules

_PIPELINE_CODE = "pipeline"
"""The model's folder for a copy of the user's pipeline, which `trocar predict` needs."""
_VALIDATION = "validation.json"
"""The model's file of digests of the videos that chose it."""


def wrap(export: Path, space: Space, validation: Evaluation, model: Path) -> None:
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
    digests = {each for own in video_digests(validation).values() for each in own}
    (model / _VALIDATION).write_text(json.dumps(sorted(digests)), encoding="utf-8")
    if space.pipeline not in BUILT_IN:
        for name, file in own_modules([space.pipeline.partition(":")[0]]).items():
            (model / _PIPELINE_CODE / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, model / _PIPELINE_CODE / name)


def _remove_paths(model: Path) -> None:
    """MLflow notes where the files came from, though it loads them from the model's folder."""
    description = Model.load(model)
    flavor = description.flavors[mlflow.pyfunc.FLAVOR_NAME]
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    for artifact in flavor["artifacts"].values():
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
class Unwrapped:
    """A model's folder, as fetched from MLflow."""

    folder: Path
    metadata: dict[str, Any]

    @staticmethod
    def of(model: Path) -> "Unwrapped | None":
        """None for a model that trocar did not make."""
        metadata = (Model.load(model).metadata if (model / "MLmodel").exists() else None) or {}
        return Unwrapped(model, metadata) if "trocar.pipeline" in metadata else None

    @property
    def export(self) -> Path:
        return self.folder / "artifacts" / "export"

    @property
    def pipeline_name(self) -> str:
        return str(self.metadata["trocar.pipeline"])

    @cached_property
    def content(self) -> str:
        return hash_export(self.export)

    @property
    def validation_digests(self) -> list[str]:
        """Of the videos that chose it. Models with a format-1 export have none."""
        file = self.folder / _VALIDATION
        return list(json.loads(file.read_bytes())) if file.exists() else []

    @contextmanager
    def pipeline(self, home: Home, *methods: str) -> Iterator[type[Promotable]]:
        """Its pipeline, as installed, in the working folder, where its sweep had it, or copied."""
        folders = [str(Path.cwd()), *self.metadata.get("trocar.code", ())]
        sweep = self.metadata.get("trocar.sweep")
        if self.pipeline_name not in BUILT_IN and sweep in home.sweep_names():
            with suppress(InputError):
                folders += Record.read(home.sweep(sweep)).space.code
        copy = self.folder / _PIPELINE_CODE
        add_code([*folders, str(copy)])
        try:
            yield promotable(self.pipeline_name, *methods)
        finally:
            # The copy is about to be deleted, so nothing later may import from it.
            sys.path.remove(str(copy))
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(copy)):
                    del sys.modules[name]


def promotable(name: str, *methods: str) -> type[Promotable]:
    pipeline = find_pipeline(name)
    Capabilities.of(pipeline).require(name, *methods)
    return cast(type[Promotable], pipeline)
