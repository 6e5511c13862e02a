"""The pyfunc model that runs an export. It is copied into each model, and needs no trocar."""

import importlib
import sys
import types
import uuid
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        export = Path(context.artifacts["export"])
        # A name of its own, so that several models can be loaded side by side.
        package = types.ModuleType(f"trocar_export_{uuid.uuid4().hex}")
        package.__path__ = [str(export)]
        sys.modules[package.__name__] = package
        self.predictor = importlib.import_module(f"{package.__name__}.predictor").Predictor(export)

    def predict(
        self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        return pd.DataFrame(self.predictor.predict(model_input.to_dict("records")))


set_model(Served())
