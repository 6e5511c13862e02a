"""The official METEOR 1.5, which runs in Java."""

import functools
import importlib.util
import shutil
from collections.abc import Sequence
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.portable.vocabulary import tokenize


def wants_meteor(context: Context) -> bool:
    named = any(name.endswith("/meteor") for name in context.required_metrics)
    return named or bool(context.data.official_meteor)


def require_meteor() -> None:
    if not (importlib.util.find_spec("pycocoevalcap") and shutil.which("java")):
        raise InputError(
            "the official METEOR needs `java` on the PATH and `pip install pycocoevalcap`. "
            "Install them, or use meteor_stem and leave data.official_meteor off."
        )


@functools.cache
def _scorer() -> Any:
    """One Java process for the worker's life, since it takes seconds to load its tables."""
    require_meteor()
    return importlib.import_module("pycocoevalcap.meteor.meteor").Meteor()


def official_meteor(predictions: Sequence[str], references: Sequence[str]) -> float:
    said, wanted = (
        {i: [" ".join(tokenize(caption))] for i, caption in enumerate(captions)}
        for captions in (predictions, references)
    )
    return float(_scorer().compute_score(wanted, said)[0])
