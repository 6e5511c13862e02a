"""`trocar predict`: running a registered model on new frames."""

from pathlib import Path

from trocar.store.home import Home, HomePath
from trocar.tracking.models.fetching import fetched
from trocar_trainables import InputError


def predict(
    model: str, source: str | Path, out: str | Path, *, home: HomePath = None
) -> list[Path]:
    """Write a model's predictions for a frame, a folder or a video, and return the files."""
    if not Path(source).exists():
        raise InputError(f"{source}: no such file or folder.")
    if Path(out).is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    place = Home.at(home)
    with fetched(model, place) as found, found.pipeline(place, "predict") as pipeline:
        Path(out).mkdir(parents=True, exist_ok=True)
        return pipeline.predict(found.export, Path(source), Path(out))
