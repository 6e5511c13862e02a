"""The home: the folder that holds all sweeps, caches and MLflow's data, and the paths in it."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from trocar_trainables import InputError
from trocar_trainables.storage.sharing import group_rights, share_like_parent, umask_for
from trocar_trainables.wording import suggest

HomePath = str | Path | None
"""A home as a user gives it. Left out, it is `TROCAR_HOME` or else `./trocar-home`."""

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
"""It matches a single slash, because `Path` turns `s3://bucket` into `s3:/bucket`."""
_FOLDERS = ("artifacts", "cache", "evaluations", "reports", "sweeps", "trained-videos", "trainings")
_FILES = ("mlflow.db", "mlflow.lock", "protection.lock", "registry.lock", "ui.log")
"""The home's top level. Whatever else lies there is the user's, and is never opened to a group."""


def refuse_uri(given: str | Path, what: str, remedy: str) -> None:
    """Raise `InputError` for a URI such as `s3://bucket/x`, which would become a local folder."""
    # Only the scheme is shown, as the rest may hold a password.
    if scheme := _URI.match(str(given)):
        raise InputError(f"{what}, and {scheme[0]}/... is a URI. {remedy}")


@dataclass(frozen=True)
class SweepFolder:
    """The paths of one sweep's files."""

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
    def log(self) -> Path:
        return self.root / "driver.log"

    @property
    def pruned(self) -> Path:
        return self.root / "pruned.json"

    @property
    def trials(self) -> Path:
        return self.root / "trials"

    def trial(self, number: int) -> Path:
        return self.trials / f"{number:04d}"

    def traceback(self, number: int) -> Path:
        return self.trial(number) / "traceback.txt"


@dataclass(frozen=True)
class Home:
    root: Path

    @staticmethod
    def at(path: HomePath) -> "Home":
        given = path or os.environ.get("TROCAR_HOME") or "trocar-home"
        refuse_uri(
            given,
            "the home must be a folder",
            "Give --home or TROCAR_HOME a path, such as a mounted volume. To keep results in a "
            "bucket, set MLFLOW_TRACKING_URI to a server that stores its artifacts there.",
        )
        return Home(Path(os.path.normpath(Path(given).expanduser().absolute())))

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def database(self) -> Path:
        """Of the home's own MLflow."""
        return self.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    def create(self) -> None:
        """Create the home, private as it holds patients' frames. An existing one keeps its mode."""
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            if group_rights(self.root):
                self._lay_out()
            self.cache.mkdir(exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f"cannot use {self.root} as the home: {error.strerror}. Give another with --home."
            ) from None

    @contextmanager
    def sharing(self, keep_umask: bool = False) -> Iterator[None]:
        """If the home is a group's, give the group what is created in it during this block.

        `keep_umask` is for work that also writes elsewhere. The group then has to wait for the end.
        """
        try:
            with nullcontext() if keep_umask else umask_for(self.root):
                yield
        finally:
            for name in (*_FOLDERS, *_FILES):
                share_like_parent(self.root / name, thorough=keep_umask)

    def _lay_out(self) -> None:
        """Create the top level in advance, and share it.

        SQLite would create its database read-only for the group. And unless the home has the
        setgid bit, what is created in it would belong to its creator's own group.
        """
        for name in (*_FOLDERS, *_FILES):
            path = self.root / name
            # Somebody else has made it, or this user may only read.
            with suppress(FileExistsError, PermissionError):
                if name in _FOLDERS:
                    path.mkdir()
                else:
                    path.touch(exist_ok=False)
            share_like_parent(path, thorough=False)

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.root / "sweeps" / name)

    def sweep_names(self) -> list[str]:
        folders = (SweepFolder(path) for path in self.root.glob("sweeps/*"))
        # `Path.is_file` raises for a folder that this user may not enter.
        return sorted(f.root.name for f in folders if os.path.isfile(f.journal))  # noqa: PTH113

    def existing_sweep(self, name: str) -> SweepFolder:
        name = unicodedata.normalize("NFC", name)
        if name not in (names := self.sweep_names()):
            hint = suggest(name, names) if names else "it has none. Is --home right?"
            raise InputError(f"no sweep {name!r} in {self.root}: {hint}")
        return self.sweep(name)
