"""Writing an export as an MLflow pyfunc model."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, infer_signature

from trocar.errors import RunError
from trocar.tracking.models.folder import LOGGED, PIPELINE_CODE, VALIDATION, ModelFolder
from trocar_spaces import Space
from trocar_trainables.environment import environment
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import pipeline_module
from trocar_trainables.user_code.sources import own_modules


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
    (model / VALIDATION).write_text(json.dumps(sorted(set(validation_digests))), encoding="utf-8")
    for name, file in own_modules([pipeline_module(space.pipeline)]).items():
        (model / PIPELINE_CODE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, model / PIPELINE_CODE / name)


def copy_logged(logged: Path, space: Space, model: Path) -> ModelFolder:
    """Copy a script's model into the new folder `model`, without its ties to the trial's store."""
    shutil.copytree(logged, model)
    description = Model.load(model)
    description.artifact_path = description.run_id = description.model_id = None
    ours = {"trocar.pipeline": space.pipeline, "trocar.sweep": space.name, LOGGED: True}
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
