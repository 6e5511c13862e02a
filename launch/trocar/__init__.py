"""Hyperparameter search for surgical computer vision. Each command is one of these functions."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from trocar.command import as_command
from trocar.errors import Interrupted, RunError
from trocar_trainables.errors import InputError

if TYPE_CHECKING:
    from trocar.engine.check import check
    from trocar.engine.clean import clean
    from trocar.engine.delete import delete
    from trocar.engine.jobs import follow, stop, submit
    from trocar.engine.sweep import sweep
    from trocar.engine.train import train
    from trocar.inventory import list as list
    from trocar.promotion.promote import promote
    from trocar.promotion.registry import rollback
    from trocar.promotion.use import evaluate, export, predict
    from trocar.record.status import status
    from trocar.reporting.report import report
    from trocar.starting.catalogue import schema, spaces
    from trocar.starting.init import init
    from trocar.tracking.mirror import sync
    from trocar.tracking.ui import ui

# MLflow makes outside requests unless it finds these when it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK", "true")

# Imported on first use: Ray, MLflow and PyTorch take seconds, and few commands need them all.
_MODULES = {
    "check": "engine.check",
    "clean": "engine.clean",
    "delete": "engine.delete",
    "evaluate": "promotion.use",
    "export": "promotion.use",
    "follow": "engine.jobs",
    "init": "starting.init",
    "list": "inventory",
    "predict": "promotion.use",
    "promote": "promotion.promote",
    "report": "reporting.report",
    "rollback": "promotion.registry",
    "schema": "starting.catalogue",
    "spaces": "starting.catalogue",
    "status": "record.status",
    "stop": "engine.jobs",
    "submit": "engine.jobs",
    "sweep": "engine.sweep",
    "sync": "tracking.mirror",
    "train": "engine.train",
    "ui": "tracking.ui",
}

# Without `list`, which `from trocar import *` would put in place of the built-in.
__all__ = [
    "InputError",
    "Interrupted",
    "RunError",
    "check",
    "clean",
    "delete",
    "evaluate",
    "export",
    "follow",
    "init",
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
    "ui",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'trocar' has no attribute {name!r}")
    module = importlib.import_module(f"trocar.{_MODULES[name]}")
    return globals().setdefault(name, as_command(getattr(module, name)))
