"""The files of one run or logged model: in a local folder, or behind a server."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from trocar.tracking.internals import artifact_repository, transfer_timeout

MODELS_EXPERIMENT = "trocar/registered models"
"""Holds the files of registered models. No sweep can have this name."""


def local_path(uri: str) -> Path | None:
    """The path that an artifact URI stands for, or None if it is not on this machine."""
    if uri.startswith("file:"):
        return Path(unquote(urlsplit(uri).path))
    return Path(uri) if uri.startswith("/") else None


def files_in(folder: Path) -> dict[str, Path]:
    """Every file below a folder, by its relative path."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


class Artifacts:
    """The files at an artifact URI.

    A local file may be a hard link to a checkpoint, so it is replaced and never changed in place.
    """

    def __init__(self, uri: str, tracking_uri: str) -> None:
        self._uri, self._tracking_uri = uri, tracking_uri
        self.folder = local_path(uri)
        """None if the files are behind a server."""

    @cached_property
    def _repository(self) -> Any:
        return artifact_repository(self._uri, self._tracking_uri)

    def sizes(self, below: str = "") -> dict[str, int]:
        """The size of each file in the subfolder `below`, by its path among the artifacts."""
        if self.folder:
            found = files_in(self.folder / below).items()
            return {posixpath.join(below, name): path.stat().st_size for name, path in found}
        sizes: dict[str, int] = {}
        for entry in self._repository.list_artifacts(below or None):
            sizes |= self.sizes(entry.path) if entry.is_dir else {entry.path: entry.file_size or 0}
        return sizes

    @contextmanager
    def fetched(self, name: str = "") -> Iterator[Path]:
        """A file or folder on this machine: itself, or else a temporary copy."""
        if self.folder:
            yield self.folder / name
        else:
            with tempfile.TemporaryDirectory() as scratch:
                yield Path(self._repository.download_artifacts(name, scratch))

    def read(self, name: str) -> bytes:
        with self.fetched(name) as file:
            return file.read_bytes()

    def write(self, name: str, text: str) -> None:
        content = text.encode(errors="backslashreplace")
        if self.folder:
            self._make_way_for(self.folder / name).write_bytes(content)
            return
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, posixpath.basename(name))
            file.write_bytes(content)
            self._repository.log_artifact(str(file), posixpath.dirname(name) or None)

    def put(self, files: Mapping[str, Path], link: bool = True) -> None:
        """Store files by path and in order, as hard links where `link` and the disk allow."""
        for name, file in files.items():
            if self.folder:
                target = self._make_way_for(self.folder / name)
                with suppress(OSError):
                    if link:
                        os.link(file.resolve(), target)
                if not target.exists():
                    shutil.copyfile(file, target)
            else:
                # MLflow names an upload after its file.
                with (
                    tempfile.TemporaryDirectory() as scratch,
                    transfer_timeout(file.stat().st_size),
                ):
                    (named := Path(scratch, posixpath.basename(name))).symlink_to(file.resolve())
                    self._repository.log_artifact(str(named), posixpath.dirname(name) or None)

    def delete(self, name: str) -> None:
        """Remove a file or a folder that exists."""
        if not self.folder:
            self._repository.delete_artifacts(name)
        elif (path := self.folder / name).is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def relink(self, files: Mapping[str, Path]) -> None:
        """Replace local copies of these files by hard links to them, where that is possible."""
        for name, file in files.items():
            with suppress(OSError):
                if self.folder and not (target := self.folder / name).samefile(file):
                    draft = self._make_way_for(target.with_name(f".{target.name}.link"))
                    os.link(file, draft)
                    draft.replace(target)

    @staticmethod
    def _make_way_for(path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path
