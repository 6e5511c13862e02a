"""Work that trials share: built once, and found again by what went into it."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from trocar_trainables.hashing import digest, hash_files
from trocar_trainables.progress import meter
from trocar_trainables.storage.bucket import objects_at
from trocar_trainables.storage.files import share_like_parent
from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.lease import lease, pause
from trocar_trainables.storage.objects import HeldError, Objects
from trocar_trainables.user_code.sources import code_behind, hash_source

_sweep_files: Mapping[str, str] | None = None


def stage(
    cache: Path,
    name: str,
    key: Any,
    build: Callable[[Path], None],
    heartbeat: Callable[[], None] = lambda: None,
) -> Path:
    """Return the folder that `build` fills for this `key`, building it unless someone has.

    Callers with the same key, on any node, wait for one builder. If that dies or falls silent,
    another takes over. On the same disk it is handed a dead builder's unfinished folder, and may
    carry on from files that were written there atomically.

    Args:
        cache: The context's cache folder.
        name: Names the kind of stage, and its folder in the cache.
        key: Everything that shapes the result, as JSON can hold it. If `build` is the user's, the
            stage is also built anew when its code changes, or a file whose path is in the key.
        build: Fills the folder that it is given.
        heartbeat: Called while waiting for another builder.
    """
    return stages(cache, name, [(key, build)], heartbeat)[0]


def stages(
    cache: Path,
    name: str,
    wanted: Sequence[tuple[Any, Callable[[Path], None]]],
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Path]:
    """As `stage`, for several pairs of key and `build`. Trials that start together share the work.

    A caller that finds one stage being built goes on to the next, and waits only at the end.
    """
    place, began, claim = objects_at(cache).below(name), time.monotonic(), uuid.uuid4().hex
    names = [digest(_whole_key(key, build, cache)) for key, build in wanted]
    missing = dict(zip(names, (build for _, build in wanted), strict=True))
    total = len(missing)
    with meter(f"Building {name}, in parts", total) as show:
        while missing:
            for each, build in list(missing.items()):
                if len(names) > 1:
                    show(total - len(missing))
                if place.published(each) or _build_unless_claimed(place, each, build, claim):
                    del missing[each]
            if missing:
                heartbeat()
                pause(began)
    return [place.local(each) for each in names]


def _whole_key(key: Any, build: Callable[[Path], None], cache: Path) -> Any:
    """The key, with the hashes of the user's code behind `build` and of the files that it names."""
    # A sweep that recorded no hashes built its stages under the plain key.
    if _sweep_files == {} or not (code := code_behind(build)):
        return key
    hashes = [(_sweep_files or {}).get(name) or hash_source(code[name]) for name in code]
    return [key, hashes, hash_files(_named_files(key), cache)]


def _build_unless_claimed(
    place: Objects, key: str, build: Callable[[Path], None], claim: str
) -> bool:
    draft, here = place.local(f"{key}.unfinished"), Folder(place.local())
    # Its builder held this lock, which ends with its process.
    is_abandoned = draft.exists() and not here.is_locked(f"{key}.lock")
    with ExitStack() as held:
        try:
            claims = place.below(f"{key}.claims")
            held.enter_context(lease(claims, 0, by_force=is_abandoned, name=claim))
        except HeldError:
            return False
        try:
            held.enter_context(here.lock(f"{key}.lock", timeout=0.2))
        except HeldError:
            if is_abandoned:
                return False  # Another was quicker.
            # The silent builder lives, and may write there again.
            draft = place.local(f"{key}.unfinished-{uuid.uuid4().hex}")
        if place.published(key):
            return True
        draft.mkdir(exist_ok=True)
        try:
            build(draft)
        except BaseException:
            # Another member of the group may be the one to carry on.
            share_like_parent(draft)
            raise
        # If another builder finished first, its copy stays, since trials may be using it.
        return place.publish(draft.name, key) or bool(place.published(key))


@contextmanager
def keyed_by(files: Mapping[str, str] | None) -> Iterator[None]:
    """Within this block, key stages by these hashes of the user's code, not by the files on disk.

    Given those that a sweep began with, its checkpoints keep their stages after an edit.
    """
    global _sweep_files
    before, _sweep_files = _sweep_files, files
    try:
        yield
    finally:
        _sweep_files = before


def _named_files(key: Any) -> Iterator[Path]:
    if isinstance(key, dict):
        key = [key[name] for name in sorted(key)]
    if isinstance(key, list | tuple):
        for member in key:
            yield from _named_files(member)
    # Unlike `Path.is_file`, this takes any text, however long.
    elif isinstance(key, str) and os.path.isfile(key):  # noqa: PTH113
        yield Path(key)
