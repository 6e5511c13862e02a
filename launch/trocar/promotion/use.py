"""Using a registered model."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast, get_args

from trocar.engine.inspection import inspect_data
from trocar.home import Home, HomePath
from trocar.promotion.packaging import Unwrapped, promotable
from trocar.promotion.registry import Registry
from trocar.promotion.videos import seen_in_training
from trocar.terminal import warn
from trocar_spaces import load_space
from trocar_spaces.overrides import Overrides
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Split
from trocar_trainables.recipe import best_device


@contextmanager
def _fetched(model: str, home: Home) -> Iterator[Unwrapped]:
    with tempfile.TemporaryDirectory() as scratch:
        found = Unwrapped.of(Registry(home).download(model, Path(scratch, "model")))
        if found is None:
            raise InputError(f"{model} is not a model that trocar promoted.")
        yield found


def predict(
    model: str, source: str | Path, out: str | Path, *, home: HomePath = None
) -> list[Path]:
    """Write a model's predictions for a frame, a folder or a video, and return the files."""
    if not Path(source).exists():
        raise InputError(f"{source}: no such file or folder.")
    if Path(out).is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    place = Home.at(home)
    with _fetched(model, place) as found, found.pipeline(place, "predict") as pipeline:
        Path(out).mkdir(parents=True, exist_ok=True)
        return pipeline.predict(found.export, Path(source), Path(out))


def evaluate(
    model: str,
    space: str | Path,
    overrides: Overrides = (),
    *,
    split: str | None = None,
    home: HomePath = None,
) -> dict[str, float]:
    """A model's metrics on a space's data: on `val` and `test`, or on the one named."""
    loaded, place = load_space(space, overrides), Home.at(home)
    scores: dict[str, float] = {}
    with _fetched(model, place) as found:
        if found.pipeline_name != loaded.pipeline:
            raise InputError(
                f"{model} is a {found.pipeline_name} model, and {space} is not for one."
            )
        inspect_data(loaded, place)
        pipeline = promotable(loaded.pipeline, "evaluate")
        context = loaded.recipe({}, loaded.search.seed, place.cache).context(best_device())
        for name in (name for name in get_args(Split) if split in (None, name)):
            if evaluation := pipeline.evaluate(found.export, context, name):
                scores |= evaluation.metrics
                if seen := sorted(seen_in_training(ModelInfo.read(found.export), evaluation)):
                    warn(f"The {name} scores flatter it: it trained on videos {', '.join(seen)}.")
    if not scores:
        raise InputError(f"the data of {space} has no {split or 'val or test'} split.")
    return scores


def export(model: str, out: str | Path, *, home: HomePath = None) -> Path:
    """Write a model as ONNX, once its output has been checked against PyTorch's."""
    file = Path(out) / "model.onnx" if Path(out).is_dir() else Path(out)
    place = Home.at(home)
    with _fetched(model, place) as found, found.pipeline(place, "to_onnx") as pipeline:
        file.parent.mkdir(parents=True, exist_ok=True)
        cast(Any, pipeline).to_onnx(found.export, file)
    return file
