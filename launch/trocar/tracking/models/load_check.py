"""A script that loads a model without trocar, and compares its outputs with its checkpoint's."""

import gc
import json
import sys
from pathlib import Path


def main(model: str) -> None:
    for package in ("trocar", "trocar_spaces", "trocar_trainables"):
        sys.modules[package] = None  # type: ignore[assignment]
    import mlflow.pyfunc
    import numpy as np
    import pandas as pd

    loaded = mlflow.pyfunc.load_model(model, suppress_warnings=True)
    if "trocar.logged" in loaded.metadata.metadata:
        return  # A script's model has no checkpoint to be compared with.
    info = json.loads(Path(model, "artifacts", "export", "model.json").read_bytes())
    if len(loaded.predict(pd.DataFrame(info["example"]))) != len(info["example"]):
        sys.exit("it does not answer each row of its example")
    probe, expected = (
        np.array(loaded.unwrap_python_model().predictor.probe()),
        np.array(info["probe"]),
    )
    tolerance = 1e-3 * np.abs(expected).max(initial=1e-3)
    if probe.shape != expected.shape or not (np.abs(probe - expected) <= tolerance).all():
        sys.exit("its outputs differ from the checkpoint's")


if __name__ == "__main__":
    gc.disable()
    main(sys.argv[1])
    gc.freeze()
