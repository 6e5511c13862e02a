"""Where things live."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from trocar_trainables import InputError
from trocar_trainables.wording import suggest

HomePath = str | Path | None
"""Left out, it is `TROCAR_HOME` or else `./trocar-home`."""


@dataclass(frozen=True)
class SweepFolder:
    root: Path

    @property
    def journal(self) -> Path:
        return self.root / "record.jsonl"

    @property
    def lock(self) -> Path:
        return self.root / "driver.lock"

    @property
    def mirror(self) -> Path:
        return self.root / "mlflow.json"

    @property
    def trials(self) -> Path:
        return self.root / "trials"

    def trial(self, number: int) -> Path:
        return self.trials / f"{number:04d}"


@dataclass(frozen=True)
class Home:
    root: Path

    @staticmethod
    def at(path: HomePath) -> "Home":
        given = path or os.environ.get("TROCAR_HOME") or "trocar-home"
        return Home(Path(os.path.normpath(Path(given).expanduser().absolute())))

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def create(self) -> None:
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f"cannot use {self.root} as the home: {error.strerror}. Give another with --home."
            ) from None

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.root / "sweeps" / name)

    def sweep_names(self) -> list[str]:
        folders = (SweepFolder(path) for path in self.root.glob("sweeps/*"))
        return sorted(folder.root.name for folder in folders if folder.journal.exists())

    def existing_sweep(self, name: str) -> SweepFolder:
        name = unicodedata.normalize("NFC", name)
        if name not in (names := self.sweep_names()):
            hint = suggest(name, names) if names else "it has none. Is --home right?"
            raise InputError(f"no sweep {name!r} in {self.root}: {hint}")
        return self.sweep(name)
