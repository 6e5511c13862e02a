"""The home, which holds all sweeps, caches and MLflow's data."""

import os
import re
import shlex
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trocar.storage.disk import Disks, stored_size
from trocar.storage.generations import Generations
from trocar.storage.sweep import SweepStore
from trocar_trainables import InputError
from trocar_trainables.storage.bucket import Bucket
from trocar_trainables.storage.files import group_rights, share_like_parent, umask_for
from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.node_cache import holding
from trocar_trainables.storage.objects import Objects
from trocar_trainables.wording import suggest

HomePath = str | Path | None
"""A home as a user gives it. Left out, it is `TROCAR_HOME` or else `./trocar-home`."""

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
"""It matches a single slash, because `Path` turns `s3://bucket` into `s3:/bucket`."""
FOLDERS = ("artifacts", "cache", "evaluations", "reports", "sweeps", "trained-videos", "trainings")
FILES = ("mlflow.db", "mlflow.lock", "protection.lock", "registry.lock", "ui.log")
"""The home's top level. Whatever else lies there is the user's, and is never opened to a group."""
UNFINISHED = "unfinished-move.json"


def refuse_uri(given: str | Path, what: str, remedy: str) -> None:
    """Raise `InputError` for a URI such as `s3://bucket/x`, which would become a local folder."""
    # Only the scheme is shown, as the rest may hold a password.
    if scheme := _URI.match(str(given)):
        raise InputError(f"{what}, and {scheme[0]}/... is a URI. {remedy}")


@dataclass(frozen=True)
class Home:
    _objects: Objects

    @staticmethod
    def at(path: HomePath) -> "Home":
        given = path or os.environ.get("TROCAR_HOME") or "trocar-home"
        if bucket := Bucket.at(given):
            return Home(bucket)
        refuse_uri(
            given,
            "the home must be a folder or a bucket",
            "Give --home or TROCAR_HOME a path, or a URL that begins with s3://, gs:// or az://.",
        )
        return Home(Folder(Path(os.path.normpath(Path(given).expanduser().absolute()))))

    def __str__(self) -> str:
        """As `--home` takes it."""
        return str(self._objects.address())

    def command(self, *words: str) -> str:
        """A command that can be pasted, with `--home` unless this is the default."""
        elsewhere = () if self == Home.at(None) else ("--home", str(self))
        return shlex.join(["trocar", *words, *elsewhere])

    @property
    def is_remote(self) -> bool:
        """Whether it is in a bucket. Its paths then lead into this machine's copy."""
        return self._objects.is_remote

    @property
    def objects(self) -> Objects:
        """For copying the whole."""
        return self._objects

    @property
    def _root(self) -> Path:
        return self._objects.local()

    @property
    def disks(self) -> Disks:
        return Disks(self._root)

    @property
    def cache(self) -> Path:
        return self.cached.local()

    @property
    def cached(self) -> Objects:
        return self._objects.below("cache")

    def share(self, folder: Path) -> str:
        """Where all nodes find a folder of the cache whose content follows from its name."""
        self.cached.send(key := f"{folder.relative_to(self.cache)}/")
        return str(self.cached.address(key))

    @property
    def generations(self) -> Generations:
        """How a bucket holds the database."""
        return Generations.of(self._objects.below("mlflow"))

    @property
    def database(self) -> Path:
        """Of the home's own MLflow. For a bucket, it is this process's copy."""
        return self.generations.file if self.is_remote else self._root / "mlflow.db"

    def has_database(self) -> bool:
        return bool(self.generations.listed()) if self.is_remote else self.database.exists()

    @contextmanager
    def database_draft(self) -> Iterator[Path]:
        """An unused path for a database, which is removed afterwards. Hold the `mlflow` lock."""
        (local := Folder(self.database.parent)).delete(name := ".mlflow-draft.db")
        try:
            yield local.local(name)
        finally:
            local.delete(name)

    @contextmanager
    def database_backup(self, version: str) -> Iterator[Path]:
        """Where to save the database before it is migrated to this version of MLflow."""
        yield (backup := self._root / f"mlflow-before-{version}.db")
        share_like_parent(backup)
        self._objects.send(backup.name)

    @property
    def artifacts(self) -> Path:
        return self._root / "artifacts"

    @property
    def ui_log(self) -> Path:
        return self._objects.local("ui.log")

    @property
    def video_names(self) -> Objects:
        """Of the videos that each model has seen. They may name patients, so no model has them."""
        return self._objects.below("trained-videos")

    def require_whole(self) -> None:
        if UNFINISHED in self._objects.list():
            raise InputError(f"{self} is only partly copied. Run the same `trocar move` again.")

    def exists(self) -> bool:
        self.require_whole()
        return bool(self._objects.list()) if self.is_remote else self._root.is_dir()

    def has_had_sweeps(self) -> bool:
        # `Path.exists` raises for a folder of another user's.
        return os.path.exists(self._root / "sweeps")  # noqa: PTH110

    def looks_used(self) -> bool:
        """Whether a folder that nobody has named as a home is one."""
        if not self.cache.is_dir():
            return False
        names = {name.rstrip("/") for name in self._objects.list("")}
        return names <= {*FOLDERS, *FILES} or "mlflow.lock" in names or bool(self.sweep_names())

    def size(self) -> int:
        return stored_size(self._objects)

    def create(self) -> None:
        """Create the home, private as it holds patients' frames. An existing one keeps its mode."""
        self.require_whole()
        try:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            if group_rights(self._root):
                self._lay_out()
            self.cache.mkdir(exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f"cannot use {self._root} as the home: {error.strerror}. Give another with --home."
            ) from None

    @contextmanager
    def in_use(self, out: Path | None = None) -> Iterator[None]:
        """A command's work. A full disk becomes `DiskFullError`, and a group's home stays its own.

        Files in `out` may show patients, so a command that has one keeps the user's umask. The
        group then has to wait for its end.
        """
        with Disks(self._root, [out.absolute()] if out else []).explained(), holding():
            try:
                with nullcontext() if out else umask_for(self._root):
                    yield
            finally:
                for name in (*FOLDERS, *FILES):
                    share_like_parent(self._root / name, thorough=bool(out))

    def _lay_out(self) -> None:
        """Create the top level in advance, and share it.

        SQLite would create its database read-only for the group. And unless the home has the
        setgid bit, what is created in it would belong to its creator's own group.
        """
        for name in (*FOLDERS, *FILES):
            path = self._root / name
            # Somebody else has made it, or this user may only read.
            with suppress(FileExistsError, PermissionError):
                if name in FOLDERS:
                    path.mkdir()
                else:
                    path.touch(exist_ok=False)
            share_like_parent(path, thorough=False)

    def lock(
        self, what: Literal["mlflow", "protection", "registry"]
    ) -> AbstractContextManager[None]:
        return self._objects.lock(f"{what}.lock")

    @contextmanager
    def marked(self) -> Iterator[Objects]:
        """A new place with a file `mark` and a held `lock`, which only this home's nodes see."""
        self.create()
        mark = self._objects.below(f".seen-{uuid.uuid4().hex}")
        try:
            mark.write("mark", b"")
            with mark.lock("lock"):
                # The nodes may run as another member of the home's group.
                share_like_parent(mark.local())
                yield mark
        finally:
            with suppress(OSError):
                mark.delete("")

    def sweep(self, name: str) -> SweepStore:
        return SweepStore(self, name, self._objects.below(f"sweeps/{name}"))

    def sweep_names(self) -> list[str]:
        names = (name.rstrip("/") for name in self._objects.list("sweeps"))
        return sorted(name for name in names if self.sweep(name).exists())

    def existing_sweep(self, name: str) -> SweepStore:
        self.require_whole()
        name = unicodedata.normalize("NFC", name)
        if not (f"{name}/" in self._objects.list("sweeps") and self.sweep(name).exists()):
            names = self.sweep_names()
            hint = suggest(name, names) if names else "it has none. Is --home right?"
            raise InputError(f"no sweep {name!r} in {self}: {hint}")
        return self.sweep(name)

    def training(self, space: str, identity: str) -> Objects:
        """What `trocar train` stores of one configuration."""
        return self._objects.below(f"trainings/{space}-{identity[:8]}")

    def trainings(self, space: str) -> list[Objects]:
        pattern, names = f"{re.escape(space)}-.{{8}}/", self._objects.list("trainings")
        return [self._objects.below(f"trainings/{n}") for n in names if re.fullmatch(pattern, n)]

    def evaluation(self, title: str) -> Objects:
        return self._objects.below("evaluations/" + re.sub(r"[^\w.-]+", "-", title))

    def report(self, title: str) -> Objects:
        return self._objects.below(f"reports/{title}")

    def reports_on(self, sweep: str) -> list[str]:
        """The titles of the reports that show a sweep."""
        titles = (name.rstrip("/") for name in self._objects.list("reports"))
        return [title for title in titles if sweep in self._shown_in(title)]

    def _shown_in(self, title: str) -> list[str]:
        """A long comparison's title is `FIRST+HASH`, and only its page names the other sweeps."""
        is_hashed = re.fullmatch(r"[^+]+\+[0-9a-f]{6}", title)
        page = self._objects.read(f"reports/{title}/report.html") if is_hashed else None
        found = re.search(r"<title>(.*) · trocar report", (page or b"").decode(errors="replace"))
        return title.split("+") + (found[1].split(", ") if found else [])

    def delete_reports(self, titles: Iterable[str]) -> None:
        for title in titles:
            self._objects.delete(f"reports/{title}/")

    def run_files(self, run_id: str) -> Objects:
        """A run's files in the home's own MLflow."""
        return self._objects.below(f"artifacts/{run_id}")

    def runs_with(self, file: str) -> set[str]:
        """The ids of the runs whose `run_files` have this one."""
        paths = (path.partition("/") for path in self._objects.files("artifacts"))
        return {run_id for run_id, _, name in paths if name == file}

    def delete_artifacts(self, run_ids: Iterable[str]) -> None:
        """Remove runs' files from the home's own MLflow, without asking it."""
        for run_id in run_ids:
            self._objects.delete(f"artifacts/{run_id}/")

    def hand_over_artifacts(self, run_id: str, successor: str) -> None:
        with suppress(OSError):
            self.run_files(run_id).fetch("").rename(self.artifacts / successor)
            self.run_files(successor).send("")
            self.delete_artifacts([run_id])

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._root.resolve())
