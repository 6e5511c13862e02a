"""`trocar predict`: running a registered model on new frames."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path

from trocar.promotion.pipelines import capabilities_of
from trocar.store.home import Home, HomePath
from trocar.tracking.models.registry import Registry
from trocar_trainables import InputError


def predict(
    model: str, source: str | Path, out: str | Path, *, masks: bool = False, home: HomePath = None
) -> list[Path]:
    """Write a registered model's predictions.

    Args:
        model: A registered name, which means its champion, or an MLflow URI such as
            `models:/my-model/2`.
        source: A file or folder that the model's pipeline reads, such as a frame or a video.
        out: The folder to write to. It is created if need be.
        masks: For a video, also write each frame's mask.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The files that were written.

    Raises:
        InputError: The source cannot be read, `out` is a file, the model cannot be fetched, or its
            pipeline has no `predict`, or none that takes `masks`.
    """
    if not Path(source).exists():
        raise InputError(f"{source}: no such file or folder.")
    if Path(out).is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    place = Home.at(home)
    with (
        Registry(place).fetched(model) as found,
        capabilities_of(found, place, "predict") as capabilities,
    ):
        assert capabilities.predict
        run: Callable[..., list[Path]] = capabilities.predict
        if masks:
            if "masks" not in inspect.signature(run).parameters:
                raise InputError(f"--masks: the pipeline of {model} writes no masks. Leave it out.")
            run = functools.partial(run, masks=True)
        Path(out).mkdir(parents=True, exist_ok=True)
        return run(found.export, Path(source), Path(out))
