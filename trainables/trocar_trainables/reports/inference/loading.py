"""Loading an export of any format."""

from pathlib import Path
from typing import Any

from trocar_trainables.exports import ModelInfo, load_predictor


def load_captioning_predictor(export: Path) -> Any:
    """The export's `Predictor`, whose `generator` turns region features into captions."""
    predictor = load_predictor(export)
    if ModelInfo.read(export).format == 1:
        # An export holds the code that it was written with, and that code used another name.
        predictor.generator = predictor.narrator
    return predictor
