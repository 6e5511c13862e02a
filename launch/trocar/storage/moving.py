"""Copying a home to another place. Until the copy is whole, a note in it keeps commands out."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from trocar.errors import RunError
from trocar.storage import transfer
from trocar.storage.generations import content_of, restore
from trocar.storage.home import FILES, FOLDERS, UNFINISHED, Home
from trocar_trainables import InputError
from trocar_trainables.storage.client import in_parallel
from trocar_trainables.storage.objects import UNFIT_FOR_BUCKET

_COPIED = [name for name in FOLDERS if name != "cache"]
_LOCK = re.compile(r"(sweeps/[^/]+/(\w+\.|trials/[^/]+/)|trainings/[^/]+/)lock(?=/|$)")
_WEIGHTS = re.compile(r"artifacts/\w+/artifacts/checkpoint/(?!pictures/)")


class _File(NamedTuple):
    size: int
    modified: float
    same_as: str = ""
    """The key of the file that it is a hard link to, if that is copied too."""


def copy_home(source: Home, target: Home) -> list[str]:
    """Returns what is left out besides the cache and the locks."""
    overlap = source.holds(target.objects.local()) or target.holds(source.objects.local())
    if overlap and source.is_remote == target.is_remote:
        raise InputError(f"{source} and {target} overlap. Give a destination elsewhere.")
    source.require_whole()
    files, left_out = _survey(source, target)
    if not (database := _database(source)) and not files:
        raise InputError(f"there is no home at {source}, or it holds nothing.")
    _copy_files(source, target, files, _begin(source, target, files))
    with target.generations.changing() if target.is_remote else nullcontext():
        restore(database, target.database)
    if (_survey(source, target)[0], _database(source)) != (files, database):
        raise RunError(f"{source} changed while it was copied. Run the same command again.")
    target.objects.delete(UNFINISHED)
    return left_out


def _database(home: Home) -> bytes:
    try:
        with home.generations.current() if home.is_remote else nullcontext():
            return content_of(home.database)
    except sqlite3.DatabaseError as error:
        raise InputError(f"cannot read MLflow's database in {home}: {error}.") from None


def _survey(source: Home, target: Home) -> tuple[dict[str, _File], list[str]]:
    """The files to copy, and what is left out. Raises `InputError` if anything runs there."""
    ours, objects = (*FOLDERS, *FILES, "mlflow"), source.objects
    left_out = [name for name in objects.list() if name.rstrip("/") not in ours]
    files, firsts, locks = dict[str, _File](), dict[tuple[int, int], str](), set[str]()
    # The sweeps come before the artifacts, which link to their files.
    for top in reversed(_COPIED):
        for name, stat in objects.files(top).items() if source.is_remote else ():
            files[f"{top}/{name}"] = _File(stat.size, stat.modified)
        for key, seen in () if source.is_remote else _walk(source, top, left_out):
            first = firsts.setdefault((seen.st_dev, seen.st_ino), key)
            if target.is_remote and UNFIT_FOR_BUCKET.search(key):
                left_out.append(ascii(key))
            elif not (target.is_remote and first.startswith("sweeps/") and _WEIGHTS.match(key)):
                is_link = first != key and not target.is_remote
                files[key] = _File(seen.st_size, seen.st_mtime, first * is_link)
    for found in list(filter(None, map(_LOCK.match, files))):
        locks.add(found[0])
        del files[found.string]
    for lock in filter(objects.is_locked, sorted(locks)):
        place = objects.address("/".join(lock.split("/")[:2]))
        raise InputError(f"a command is running in {place}. Wait for it, or stop it.")
    return files, sorted(left_out)


def _walk(home: Home, key: str, left_out: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Only a whole sweep or the like may be a link to elsewhere. Below it, scripts write."""
    path = home.objects.local(key)
    if key.count("/") > 1 and path.is_symlink() and not (home.holds(path) and path.is_file()):
        left_out.append(key)
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _walk(home, f"{key}/{child.name}", left_out)
    elif path.is_file():
        yield key, path.stat()
    elif os.path.lexists(path):
        left_out.append(key)


def _stored(home: Home) -> dict[str, int]:
    listed = ((top, home.objects.files(top)) for top in _COPIED)
    return {f"{top}/{name}": stat.size for top, files in listed for name, stat in files.items()}


def _begin(source: Home, target: Home, files: dict[str, _File]) -> set[str]:
    """Note in the target what it is to hold. Returns what an earlier try has left that is right."""
    note, stored = json.dumps([str(source), files]).encode(), _stored(target)
    if UNFINISHED not in target.objects.list():
        if stored or _database(target):
            raise InputError(f"{target} holds a home already. Give another destination.")
        target.create()
        target.objects.create(UNFINISHED, note)
    began_from, earlier = json.loads(target.objects.read(UNFINISHED) or b"")
    if began_from != str(source):
        raise InputError(f"{target} holds part of a copy of {began_from}. Finish or remove that.")
    done = {key for key in stored if key in files and tuple(earlier.get(key, ())) == files[key]}
    target.objects.delete(*stored.keys() - done)
    target.objects.write(UNFINISHED, note)
    return done


def _copy_files(source: Home, target: Home, files: dict[str, _File], done: set[str]) -> None:
    def copy(key: str) -> None:
        file, path = files[key], target.objects.local(key)
        if file.same_as and _link(target.objects.local(file.same_as), path):
            return
        if file.size > transfer.SMALL:
            with transfer.fetched(source.objects, key) as fetched:
                transfer.put(target.objects, key, fetched)
        elif (content := source.objects.read(key)) is not None:
            target.objects.write(key, content)
        if not target.is_remote:
            os.utime(path, (file.modified, file.modified))

    for is_link in (False, True):
        in_parallel(copy, [k for k in files if k not in done and bool(files[k].same_as) == is_link])


def _link(file: Path, path: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.hardlink_to(file)
    except OSError:
        return False
    return True
