"""`Objects` in a bucket of S3, Google Cloud Storage or Azure, with copies in the node's cache."""

import os
import re
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.storage import node_cache
from trocar_trainables.storage.client import Result, in_parallel, request, waiting
from trocar_trainables.storage.files import publish
from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.lease import RENEWAL, lease, live_claims
from trocar_trainables.storage.node_cache import Copy
from trocar_trainables.storage.objects import UNFIT_FOR_BUCKET, Objects, Stat, StoreError

_URL = re.compile(r"(s3|gs|az)://?(.*)", re.DOTALL)
"""It matches a single slash too, because `Path` turns `s3://bucket` into `s3:/bucket`."""
_MOST_SKEW = 900
"""S3 refuses a client whose clock is wrong by more seconds than this."""
_ENDPOINTS = (
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT",
    "AZURE_STORAGE_ACCOUNT_NAME",
)


@dataclass(frozen=True)
class Bucket:
    """It holds no credentials, so it can travel. Each machine uses its own."""

    bucket: str
    """As in `s3://lab`."""
    prefix: str
    is_for_reading: bool = False
    is_remote = True

    @staticmethod
    def at(url: object) -> "Bucket | None":
        """None for anything but a bucket's URL."""
        if not (isinstance(url, str | Path) and (found := _URL.fullmatch(str(url)))):
            return None
        name, *parts = [part for part in found[2].split("/") if part] or [""]
        if not re.fullmatch(r"\w[\w.-]*", name) or {".", ".."} & {*parts} or "?" in found[2]:
            # The rest is not shown, as it may hold a key.
            raise InputError(
                f"give a bucket as {found[1]}://BUCKET/FOLDER, with no credentials and no `..`."
            )
        return Bucket(f"{found[1]}://{name}", "/".join(parts))

    def below(self, key: str) -> "Bucket":
        return replace(self, prefix=self._path(key))

    def for_reading(self) -> "Bucket":
        return replace(self, is_for_reading=True)

    def address(self, key: str = "") -> str:
        return f"{self.bucket}/{self._path(key)}".rstrip("/")

    def _path(self, key: str) -> str:
        return f"{self.prefix}/{key}".strip("/")

    def _request(self, call: Callable[[Any], Result], size: int = 0) -> Result:
        return request(self.bucket, call, size)

    def read(self, key: str, last: int | None = None) -> bytes | None:
        with suppress(FileNotFoundError):
            content = bytes(self._request(lambda store: store.get(self._path(key)).bytes()))
            return content[-last:] if last else content
        return None

    def write(self, key: str, content: bytes) -> None:
        self._request(lambda store: store.put(self._path(key), content), len(content))

    def create(self, key: str, content: bytes) -> bool:
        try:
            self._request(
                lambda store: store.put(self._path(key), content, mode="create"), len(content)
            )
        except FileExistsError:
            # A request whose answer was lost may have succeeded.
            return self.read(key) == content
        return True

    def list(self, key: str = "") -> list[str]:
        top = self._path(key)
        found = self._request(lambda store: store.list_with_delimiter(top or None))
        names = [f"{path}/" for path in found["common_prefixes"]]
        names += [each["path"] for each in found["objects"] if each["path"] != top]
        return sorted(name[len(top) :].lstrip("/") for name in names)

    def files(self, key: str = "") -> dict[str, Stat]:
        top = self._path(key)
        listed = self._request(lambda store: store.list(top or None).collect())
        found = {each["path"][len(top) :].lstrip("/"): _stat(each) for each in listed}
        # Some tools store an empty object for each folder.
        folders = {"", *(name.rpartition("/")[0] for name in found)}
        return {name: stat for name, stat in found.items() if name not in folders}

    def delete(self, *keys: str) -> None:
        paths = []
        for key in keys:
            names = self.files(key) if _is_folder(key) else [""]
            paths += [self._path(key + name) for name in names]
            Copy(self.local(key)).discard()
        if paths:
            with suppress(FileNotFoundError):
                self._request(lambda store: store.delete(paths))

    def local(self, key: str = "") -> Path:
        # Two servers may each have a bucket of this name.
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "")
        server = re.sub(r"\W+", "-", re.split("@|//", endpoint)[-1])
        scheme, name = self.bucket.split("://")
        top = f"{scheme}-{server}".strip("-") + "-read" * self.is_for_reading
        return node_cache.private_root() / top / name / self._path(key)

    def fetch(self, key: str, visit: str = "") -> Path:
        """A copy that was last fetched with the same `visit` is not compared again."""
        (copy := Copy(self.local(key))).use()
        if visit and copy.state().get("visit") == visit and copy.path.exists():
            return copy.path
        stored = self.files(key) if _is_folder(key) else self._file(key)
        if not stored:
            if copy.path.is_dir() == _is_folder(key):
                Folder(copy.path).delete("")
        elif visit or any(_differences(copy, stored)):
            with waiting(), lease(copy.claims):
                new, gone = _differences(copy, stored)
                Folder(copy.path).delete(*gone)
                in_parallel(lambda name: self._download(key + name, stored[name].size), new)
                files = {name: [*_stamp(copy.path / name), stored[name].tag] for name in stored}
                copy.settle(_size(files), _size(files, new), {"files": files, "visit": visit})
        return copy.path

    def _file(self, key: str) -> dict[str, Stat]:
        with suppress(FileNotFoundError):
            return {"": _stat(self._request(lambda store: store.head(self._path(key))))}
        return {}

    def _download(self, key: str, size: int) -> None:
        (path := self.local(key)).parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}")

        def stream(store: Any) -> None:
            with draft.open("wb") as file:
                file.writelines(store.get(self._path(key)))

        try:
            # The empty object that stands for an empty folder is listed, but cannot be read.
            self._request(stream, size) if size else draft.touch()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def send(self, key: str, follow_links: bool = True) -> None:
        copy = Copy(self.local(key))
        known, present = copy.state().get("files", {}), _stamps(copy.path, follow_links)
        if known and _is_folder(key):
            stored = {(name, stat.tag) for name, stat in self.files(key).items()}
            known = {name: stamp for name, stamp in known.items() if (name, stamp[2]) in stored}
        new = [name for name in present if known.get(name, [])[:2] != present[name]]
        if gone := [self._path(key + name) for name in known.keys() - present.keys()]:
            self._request(lambda store: store.delete(gone))

        def upload(name: str) -> None:
            path, file = self._path(key + name), copy.path / name
            if UNFIT_FOR_BUCKET.search(path):
                raise InputError(f"a bucket cannot hold a file named {key + name!r}. Rename it.")
            try:
                sent = self._request(
                    lambda store: store.put(path, file, max_concurrency=4), present[name][0]
                )
                known[name] = [*present[name], _tag(sent)]
            except FileNotFoundError:
                # A script that is running may have removed it since.
                if file.exists():
                    raise StoreError(f"{self.bucket} did not store {path}.") from None

        if new or gone:
            in_parallel(upload, new)
            files = {name: known[name] for name in present.keys() & known.keys()}
            copy.settle(_size(files), _size(present, new), {"files": files})

    def publish(self, draft: str, key: str) -> bool:
        """The files go under a name of their own. Whoever first creates the pointer has won."""
        own = f"{key}.{uuid.uuid4().hex}"
        publish(self.local(draft), self.local(own))
        Copy(self.local(own)).use()
        self.send(f"{own}/")
        if self.create(f"{key}.published", own.encode()):
            self._adopt(own, key)
            return True
        with suppress(OSError):
            self.delete(f"{own}/")
        return False

    def published(self, key: str) -> Path | None:
        (copy := Copy(self.local(key))).use()
        if not copy.path.exists() and (own := self.read(f"{key}.published")):
            with waiting(), lease(copy.claims):
                if not copy.path.exists():
                    self.fetch(f"{own.decode()}/").mkdir(parents=True, exist_ok=True)
                    self._adopt(own.decode(), key)
        return copy.path if copy.path.exists() else None

    def _adopt(self, own: str, key: str) -> None:
        """Give the whole copy of a published folder the name under which it is found."""
        size = sum(stat.size for stat in Folder(self.local(own)).files().values())
        Folder(self.local()).publish(own, key)
        Copy(self.local(own)).discard()
        Copy(self.local(key)).settle(size, 0, {})

    def lock(self, key: str, timeout: float = -1) -> AbstractContextManager[None]:
        return lease(self.below(key), timeout, may_delete=True)

    def is_locked(self, key: str) -> bool:
        """This machine's clock may be fast, so a claim that seems a little too old is watched."""
        claims, deadline = self.files(key), time.monotonic() + RENEWAL + 1.5
        if live_claims(claims, time.time()):
            return True
        while live_claims(claims, time.time() - _MOST_SKEW) and time.monotonic() < deadline:
            time.sleep(0.25)
            if (later := self.files(key)) != claims:
                return bool(live_claims(later, 0))
        return False


def objects_at(place: Path | str) -> Objects:
    """What a bucket's URL, a path in this machine's copy of a bucket, or any other path holds."""
    if (path := Path(place)).is_relative_to(node_cache.root()):
        server, *rest = path.relative_to(node_cache.root()).parts or [""]
        place = f"{server.split('-')[0]}://{'/'.join(rest)}"
    return Bucket.at(place) or Folder(path)


def _differences(copy: Copy, stored: dict[str, Stat]) -> tuple[list[str], list[str]]:
    """The files that a copy lacks as they are stored, and those that it has too many."""
    known, present = copy.state().get("files", {}), _stamps(copy.path)
    new = [n for n in stored if known.get(n) != [*present.get(n, ()), stored[n].tag]]
    return new, list(present.keys() - stored.keys())


def _size(stamps: dict[str, list[Any]], names: list[str] | None = None) -> int:
    return sum(stamps[name][0] for name in (stamps if names is None else names))


def _is_folder(key: str) -> bool:
    return key[-1:] in ("", "/")


def _tag(described: dict[str, Any]) -> str:
    # A listing and an upload need not quote it alike.
    return str(described["e_tag"] or "").strip('"')


def _stat(listed: dict[str, Any]) -> Stat:
    return Stat(listed["size"], listed["last_modified"].timestamp(), _tag(listed))


def _stamp(file: Path) -> list[int]:
    seen = file.stat()
    return [seen.st_size, seen.st_mtime_ns]


def _stamps(path: Path, follow_links: bool = True) -> dict[str, list[int]]:
    """The size and time of each file below a path, or under the name "" of the file itself."""
    found, inside = {}, path.parent.resolve() / path.name
    walked = os.walk(path, followlinks=follow_links)
    below = (
        f"{parent}/{name}"[len(str(path)) + 1 :] for parent, _, names in walked for name in names
    )
    for name in [""] if path.is_file() else below:
        with suppress(FileNotFoundError):
            if (path / name).is_file() and (
                follow_links or (path / name).resolve().is_relative_to(inside)
            ):
                found[name] = _stamp(path / name)
    return found
