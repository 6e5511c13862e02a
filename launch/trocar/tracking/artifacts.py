"""The files of one run or logged model: in a local folder, in a bucket, or behind a server."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from trocar.storage import transfer
from trocar.storage.home import Home
from trocar.tracking.internals import artifact_repository, transfer_timeout

MODELS_EXPERIMENT = "trocar/registered models"
"""Holds the files of registered models. No sweep can have this name."""
INTERIM_REPORT = "interim-report"
"""Among a sweep's artifacts, it holds a report that was made before the sweep had finished."""
BUCKET_SCHEMES = ("trocar-s3", "trocar-gs", "trocar-az")
"""Of artifacts in a home's bucket. MLflow's own clients for buckets need other libraries."""


def artifacts_uri(home: Home) -> str:
    """Where the runs of a database keep their files."""
    if home.is_remote:
        return f"trocar-{quote(str(home), safe=':/')}/{home.artifacts.name}"
    return home.artifacts.as_uri()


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
        """None if the files are behind a server or in a bucket."""
        url = uri.startswith(BUCKET_SCHEMES) and unquote(uri.removeprefix("trocar-"))
        self.bucket = transfer.objects_at(url) if url else None
        """None unless they are in the home's bucket."""

    @cached_property
    def _repository(self) -> Any:
        return artifact_repository(self._uri, self._tracking_uri)

    def sizes(self, below: str = "") -> dict[str, int]:
        """The size of each file in the subfolder `below`, by its path among the artifacts."""
        if self.folder:
            found = files_in(self.folder / below).items()
            return {posixpath.join(below, name): path.stat().st_size for name, path in found}
        if self.bucket:
            return {posixpath.join(below, n): s.size for n, s in self.bucket.files(below).items()}
        sizes: dict[str, int] = {}
        for entry in self._repository.list_artifacts(below or None):
            sizes |= self.sizes(entry.path) if entry.is_dir else {entry.path: entry.file_size or 0}
        return sizes

    @contextmanager
    def fetched(self, name: str = "") -> Iterator[Path]:
        """A file or folder on this machine: itself, or else a temporary copy."""
        if self.folder:
            yield self.folder / name
        elif self.bucket:
            with transfer.fetched(self.bucket, name) as path:
                yield path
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
            (file := Path(scratch, posixpath.basename(name))).write_bytes(content)
            if self.bucket:
                self.put({name: file})
            else:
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
            elif self.bucket:
                transfer.put(self.bucket, name, file)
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
        if self.bucket:
            self.bucket.delete(*([name, f"{name}/"] if name else [""]))
        elif not self.folder:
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
