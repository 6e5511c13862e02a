"""`trocar export`: a registered model as ONNX."""

from pathlib import Path

from trocar.promotion.running import capabilities_of
from trocar.promotion.scoring import sweep_of
from trocar.storage.home import Home, HomePath
from trocar.tracking.models.registry import Registry


def export(model: str, out: str | Path, *, home: HomePath = None) -> Path:
    """Write a registered model as ONNX, with its pipeline's `to_onnx`.

    Args:
        model: A registered name, which means its champion, or an MLflow URI such as
            `models:/my-model/2`.
        out: The file to write, or an existing folder, in which it is `model.onnx`.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The file's path.

    Raises:
        InputError: The model cannot be fetched, or its pipeline has no `to_onnx`.
    """
    file = Path(out) / "model.onnx" if Path(out).is_dir() else Path(out)
    place = Home.at(home)
    with (
        Registry(place).fetched(model) as found,
        capabilities_of(found, sweep_of(found, place)) as can,
    ):
        if not (to_onnx := can.require_exporting(found.pipeline_name).to_onnx):
            raise can.refusal(found.pipeline_name, "to_onnx")
        file.parent.mkdir(parents=True, exist_ok=True)
        to_onnx(found.export, file)
    return file
