"""`trocar evaluate`: scoring a registered model."""

from pathlib import Path
from typing import get_args

from trocar.console.terminal import warn
from trocar.execution.preflight import inspect_data
from trocar.promotion.videos import seen_in_training
from trocar.store.home import Home, HomePath
from trocar.tracking.models.registry import Registry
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
    """Score a registered model on a space's data, with a warning if it trained on any of it.

    Args:
        model: A registered name, which means its champion, or an MLflow URI such as
            `models:/my-model/2`.
        space: The path of a space's file, or the name of a shipped space.
        overrides: Changes to the space, as `KEY=VALUE` strings or as a dict.
        split: `"val"` or `"test"`. Left out, both are scored.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        Each metric's value by its name, which begins with `val/` or `test/`.

    Raises:
        InputError: The model cannot be fetched, the space is for another pipeline, or its data is
            faulty or lacks the split.
    """
    loaded, place = load_space(space, overrides), Home.at(home)
    scores: dict[str, float] = {}
    with Registry(place).fetched(model) as found:
        if found.pipeline_name != loaded.pipeline:
            raise InputError(
                f"{model} is a {found.pipeline_name} model, and {space} is not for one."
            )
        inspect_data(loaded, place)
        capabilities = loaded.capabilities
        capabilities.require(loaded.pipeline, "evaluate")
        assert capabilities.evaluate
        context = loaded.recipe({}, loaded.search.seed, place.cache).context(best_device())
        for name in (name for name in get_args(Split) if split in (None, name)):
            if evaluation := capabilities.evaluate(found.export, context, name):
                scores |= evaluation.metrics
                if seen := sorted(seen_in_training(ModelInfo.read(found.export), evaluation)):
                    warn(f"The {name} scores flatter it: it trained on videos {', '.join(seen)}.")
    if not scores:
        raise InputError(f"the data of {space} has no {split or 'val or test'} split.")
    return scores
