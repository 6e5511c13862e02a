"""An export wrapped as an MLflow pyfunc model, and unwrapped again."""

import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import cast

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, infer_signature

from trocar.errors import RunError
from trocar_spaces import Space
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Promotable, find_pipeline
from trocar_trainables.recipe import add_code


def wrap(export: Path, space: Space, model: Path) -> None:
    info = ModelInfo.read(export)
    example = pd.DataFrame(info.example)
    # A build's local label, such as +cu130, would tie the model to one kind of machine.
    pins = (f"{name}=={version(name).split('+')[0]}" for name in ("mlflow", *info.requirements))
    mlflow.pyfunc.save_model(
        str(model),
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={"export": str(export)},
        signature=infer_signature(example),
        input_example=example,
        pip_requirements=list(pins),
        metadata={"trocar.pipeline": space.pipeline, "trocar.code": space.code},
    )


def rehearse(model: Path) -> None:
    """Make sure that a model gives its checkpoint's outputs in a new process, on a CPU."""
    ended = subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name("rehearsal.py")), str(model)],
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
    export: Path
    pipeline_name: str
    code: list[str]

    @staticmethod
    def of(model: Path) -> "Unwrapped | None":
        """None for a model that trocar did not make."""
        metadata = (Model.load(model).metadata if (model / "MLmodel").exists() else None) or {}
        if "trocar.pipeline" not in metadata:
            return None
        export = model / "artifacts" / "export"
        return Unwrapped(export, metadata["trocar.pipeline"], metadata["trocar.code"])

    def pipeline(self, *methods: str) -> type[Promotable]:
        add_code([str(Path.cwd()), *self.code])
        return promotable(self.pipeline_name, *methods)


def promotable(name: str, *methods: str) -> type[Promotable]:
    pipeline = find_pipeline(name)
    if missing := [method for method in methods if not hasattr(pipeline, method)]:
        raise InputError(f"the pipeline {name} cannot do this: it has no {' or '.join(missing)}.")
    return cast(type[Promotable], pipeline)
