"""Hyperparameter search for surgical computer vision. Each command is one of these functions."""

import builtins
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from trocar import search as search
from trocar.errors import Interrupted, RunError
from trocar_trainables.errors import InputError

if TYPE_CHECKING:
    from trocar.commands.check import check
    from trocar.commands.clean import clean
    from trocar.commands.delete import delete
    from trocar.commands.evaluate import evaluate
    from trocar.commands.init import init
    from trocar.commands.jobs import follow, stop, submit
    from trocar.commands.list import list as list
    from trocar.commands.models import export, predict, rollback
    from trocar.commands.move import move
    from trocar.commands.promote import promote
    from trocar.commands.report import report
    from trocar.commands.spaces import schema, spaces
    from trocar.commands.status import logs, status, sync, trials
    from trocar.commands.steer import add, extend
    from trocar.commands.sweep import longer, sweep
    from trocar.commands.train import train
    from trocar.commands.ui import ui
    from trocar_trainables.adapters.function import log
    from trocar_trainables.adapters.lightning import LightningCallback as LightningCallback
    from trocar_trainables.adapters.transformers import TransformersCallback as TransformersCallback

# MLflow makes outside requests unless it finds these, which it reads each time.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK", "true")
if "mlflow.telemetry" in sys.modules:
    # An earlier import has made a client, which some calls use unchecked. This decides anew.
    sys.modules["mlflow.telemetry"].set_telemetry_client()
# ONNX Runtime, with which `export` checks a model, reports to its makers unless it finds this.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Without `list`, which `from trocar import *` would put in place of the built-in.
__all__ = [
    "InputError",
    "Interrupted",
    "RunError",
    "add",
    "check",
    "clean",
    "delete",
    "evaluate",
    "export",
    "extend",
    "follow",
    "init",
    "log",
    "logs",
    "longer",
    "move",
    "predict",
    "promote",
    "report",
    "rollback",
    "schema",
    "spaces",
    "status",
    "stop",
    "submit",
    "sweep",
    "sync",
    "train",
    "trials",
    "ui",
]
_MODULES = {
    "add": "steer",
    "export": "models",
    "extend": "steer",
    "follow": "jobs",
    "logs": "status",
    "longer": "sweep",
    "predict": "models",
    "rollback": "models",
    "schema": "spaces",
    "stop": "jobs",
    "submit": "jobs",
    "sync": "status",
    "trials": "status",
}
"""Of the commands that share one. Each of the others is in the module of its own name."""
_CALLBACKS = {"LightningCallback": "lightning", "TransformersCallback": "transformers"}
"""The extra that each needs, which is also its module's name."""


def __dir__() -> "builtins.list[str]":
    """Without the callbacks, which `help` could not import where their extras are missing."""
    return sorted([*__all__, "list", "search"])


def __getattr__(name: str) -> Any:
    """Import a command on first use, since Ray, MLflow and PyTorch each take seconds."""
    if extra := _CALLBACKS.get(name):
        try:
            return getattr(importlib.import_module(f"trocar_trainables.adapters.{extra}"), name)
        except ModuleNotFoundError as error:
            raise ImportError(f"{name} needs {error.name}. Install trocar[{extra}].") from error
    if name not in (*__all__, "list"):
        raise AttributeError(f"module 'trocar' has no attribute {name!r}")
    if name == "log":
        return importlib.import_module("trocar_trainables.adapters.function").log
    from trocar.commands.wrapper import as_command

    module = importlib.import_module(f"trocar.commands.{_MODULES.get(name, name)}")
    return globals().setdefault(name, as_command(getattr(module, name)))
