"""The home: the folder that holds all sweeps, caches and MLflow's data, and the paths in it."""

import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trocar_trainables import InputError
from trocar_trainables.support.wording import suggest

HomePath = str | Path | None
"""A home as a user gives it. Left out, it is `TROCAR_HOME` or else `./trocar-home`."""

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
"""It matches a single slash, because `Path` turns `s3://bucket` into `s3:/bucket`."""
_FOLDERS = ("artifacts", "cache", "reports", "sweeps", "trainings")
_FILES = ("mlflow.db", "mlflow.lock", "protection.lock", "registry.lock")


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

    def create(self) -> None:
        """Create the home, private as it holds patients' frames. An existing one keeps its mode."""
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            if (group := self._group()) is not None:
                self._lay_out_for(group)
            self.cache.mkdir(exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f"cannot use {self.root} as the home: {error.strerror}. Give another with --home."
            ) from None

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """If the home is a group's, let the group write to what is created meanwhile."""
        if self._group() is None:
            yield
            return
        umask = os.umask(0o007)
        os.umask(umask & ~0o070)
        try:
            yield
        finally:
            os.umask(umask)

    def _group(self) -> int | None:
        """The group that may write to the home, if this user belongs to it."""
        try:
            found = self.root.stat()
        except OSError:
            return None
        is_member = found.st_gid in (os.getegid(), *os.getgroups()) or os.geteuid() == 0
        return found.st_gid if found.st_mode & stat.S_IWGRP and is_member else None

    def _lay_out_for(self, group: int) -> None:
        """Create the top level in advance, writable by the group.

        SQLite would create its database read-only for the group. And unless the home has the
        setgid bit, what is created in it would belong to its creator's own group.
        """
        for name in (*_FOLDERS, *_FILES):
            path = self.root / name
            # Somebody else has made it, or the file system has no owners.
            with suppress(FileExistsError, PermissionError):
                if name in _FOLDERS:
                    path.mkdir()
                else:
                    path.touch(exist_ok=False)
                os.chown(path, -1, group)
                path.chmod(path.stat().st_mode | (0o2070 if name in _FOLDERS else 0o060))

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
