"""`trocar evaluate`: scoring a registered model."""

from pathlib import Path
from typing import get_args

from trocar.console.terminal import warn
from trocar.execution.preflight import inspect_data
from trocar.promotion.videos import seen_in_training
from trocar.store.home import Home, HomePath
from trocar.tracking.models.fetching import fetched
from trocar.tracking.models.packaging import promotable
from trocar_spaces import load_space
from trocar_spaces.overrides import Overrides
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Split
from trocar_trainables.runtime.recipe import best_device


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
    with fetched(model, place) as found:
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
