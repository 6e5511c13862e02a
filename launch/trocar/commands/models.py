"""`trocar predict`, `export` and `rollback`: using a registered model."""

import inspect
import math
from pathlib import Path
from typing import Any

from trocar.console.terminal import say
from trocar.promotion.running import capabilities_of, device_for
from trocar.promotion.scoring import sweep_of
from trocar.storage.home import Home, HomePath
from trocar.tracking.models.fetching import fetched
from trocar_trainables import InputError
from trocar_trainables.training.devices import confined_to


def predict(
    model: str,
    source: str | Path,
    out: str | Path,
    *,
    masks: bool = False,
    fps: float | None = None,
    gpu: bool | None = None,
    home: HomePath = None,
) -> list[Path]:
    """Write a registered model's predictions.

    Args:
        model: A registered name, which means its champion, or an MLflow URI such as
            `models:/my-model/2`.
        source: A file or folder that the model's pipeline reads, such as a frame or a video.
        out: The folder to write to. It is created if need be.
        masks: For a video, also write each frame's mask.
        fps: For a report, how much a frame's number rises in a second. Left out, times are the
            source's own, and a folder that gives none gets a report without them.
        gpu: Whether to use a GPU that works. Left out, it does unless the model's sweep has
            `resources.gpus: 0`.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The files that were written.

    Raises:
        InputError: The source cannot be read, `out` is a file, the model cannot be fetched, or its
            pipeline has no `predict`, or none that takes `masks` or `fps`.
    """
    if not Path(source).exists():
        raise InputError(f"{source}: no such file or folder.")
    if Path(out).is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"--fps is {fps}. Give a number above 0.")
    place = Home.at(home)
    with (
        fetched(place, model) as found,
        capabilities_of(found, sweep := sweep_of(found, place)) as can,
    ):
        if not (run := can.require_exporting(found.pipeline_name).predict):
            raise can.refusal(found.pipeline_name, "predict")
        taken = inspect.signature(run).parameters
        options: dict[str, Any] = {k: v for k, v in {"masks": masks, "fps": fps}.items() if v}
        if unknown := [name for name in options if name not in taken]:
            raise InputError(
                f"--{unknown[0]}: the pipeline of {model} has no use for it. Leave it out."
            )
        device = device_for(sweep, gpu)
        if "device" in taken:
            options["device"] = device
        Path(out).mkdir(parents=True, exist_ok=True)
        with confined_to(device):
            return run(found.export, Path(source), Path(out), **options)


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
        fetched(place, model) as found,
        capabilities_of(found, sweep_of(found, place)) as can,
    ):
        if not (to_onnx := can.require_exporting(found.pipeline_name).to_onnx):
            raise can.refusal(found.pipeline_name, "to_onnx")
        file.parent.mkdir(parents=True, exist_ok=True)
        say(f"Converting {model} to ONNX, and checking the result.")
        to_onnx(found.export, file)
    return file


def rollback(model: str, *, home: HomePath = None) -> int:
    """Restore the champion that the present one replaced.

    Args:
        model: The registered model's name.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The number of the version that is the champion now.

    Raises:
        InputError: The model has no champion, its champion replaced none, the former one's files
            are gone, or MLflow cannot be reached.
        RunError: MLflow refused the change.
    """
    from trocar.tracking.models.registry import Registry  # MLflow is slow to import.

    registry = Registry(Home.at(home))
    with registry.changing():
        return registry.roll_back(model).number
