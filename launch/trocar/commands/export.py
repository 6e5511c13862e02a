"""`trocar export`: a registered model as ONNX."""

from pathlib import Path
from typing import Any, cast

from trocar.store.home import Home, HomePath
from trocar.tracking.models.fetching import fetched


def export(model: str, out: str | Path, *, home: HomePath = None) -> Path:
    """Write a model as ONNX, once its output has been checked against PyTorch's."""
    file = Path(out) / "model.onnx" if Path(out).is_dir() else Path(out)
    place = Home.at(home)
    with fetched(model, place) as found, found.pipeline(place, "to_onnx") as pipeline:
        file.parent.mkdir(parents=True, exist_ok=True)
        cast(Any, pipeline).to_onnx(found.export, file)
    return file
