"""A trial's checkpoints: the latest and the best, each whole or not there at all."""

import json
import math
import re
import secrets
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.objects import Objects

FORMAT = 1
_MANIFEST = "checkpoint.json"
_DRAFT = ".draft-"
_EPOCH = "epoch-([0-9]{4}|[1-9][0-9]{4,})(-[0-9a-f]{8})?"
_STORED = re.compile(rf"({_EPOCH}|\.draft-([0-9]+|(of-)?{_EPOCH}))/")
"""Releases 0.1.0 and 0.2.0 named a checkpoint by its epoch alone, and had other drafts."""


@dataclass(frozen=True)
class Epoch:
    metrics: dict[str, float]
    seconds: float
    """The time spent training and validating."""
    ended: float
    """Unix time."""


@dataclass(frozen=True)
class Checkpoint:
    """A folder with the pipeline's `state/`, its `pictures/`, and the metrics so far."""

    directory: Path
    history: list[Epoch]
    identity: str
    """A hash of the configuration that wrote it."""

    @property
    def state(self) -> Path:
        return self.directory / "state"

    @property
    def pictures(self) -> Path:
        return self.directory / "pictures"

    @staticmethod
    def read(directory: Path) -> "Checkpoint | None":
        """The checkpoint in a folder, or None if it is missing, cut off or altered."""
        try:
            manifest = _read_manifest((directory / _MANIFEST).read_bytes(), directory)
            if any(_checksum(directory / name) != crc for name, crc in manifest["files"].items()):
                return None
        except (FileNotFoundError, ValueError):
            return None
        history = [Epoch(**epoch) for epoch in manifest["history"]]
        return Checkpoint(directory, history, manifest["identity"])


def _read_manifest(content: bytes, where: object) -> Any:
    if (manifest := json.loads(content))["format"] > FORMAT:
        raise InputError(f"{where} was written by a newer trocar. Upgrade to open it.")
    return manifest


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
    return crc


@dataclass(frozen=True)
class Checkpoints:
    """One trial's checkpoints. Each is written under a new name, so no two writers ever meet.

    A checkpoint counts once its driver has named it, and only the driver removes any.
    """

    objects: Objects
    """All that is stored of the trial."""
    identity: str
    goal: Goal
    named: Mapping[int, str] = field(default_factory=dict)
    """Those that count, by epoch: the latest and the best."""

    def at(self, epoch: int) -> Checkpoint | None:
        """A named checkpoint on this machine, or None if it is missing or damaged."""
        if epoch not in self.named:
            return None
        key = f"{self.named[epoch]}/"
        found = Checkpoint.read(self.objects.local(key))
        if not found and self.objects.is_remote:
            found = Checkpoint.read(self.objects.fetch(key))
        return found if found and found.identity == self.identity else None

    def pictures(self, epoch: int) -> Path | None:
        """The folder of a named checkpoint's pictures, without fetching its weights."""
        return self.objects.fetch(f"{name}/pictures/") if (name := self.named.get(epoch)) else None

    def resume(self) -> tuple[Checkpoint | None, list[str]]:
        """The checkpoint to carry on from, and the names of the later ones, which are damaged.

        If the best one is damaged, training goes back to before it, so that the score that a trial
        claims always has weights behind it.
        """
        damaged: list[str] = []
        for epoch in sorted(self.named, reverse=True):
            if found := self.at(epoch):
                best = self._best_epoch(found.history)
                # A download only to check it would hold up the training.
                if best == epoch or (
                    self.history_of(self.named.get(best))
                    if self.objects.is_remote
                    else self.at(best)
                ):
                    return found, damaged
            damaged.append(self.named[epoch])
        return None, damaged

    def draft(self, history: Sequence[Epoch]) -> Checkpoint:
        """An empty checkpoint to fill."""
        name = f"{_DRAFT}epoch-{len(history):04d}-{secrets.token_hex(4)}"
        draft = Checkpoint(self.objects.local(name), list(history), self.identity)
        # Without parents: a worker that has lost the home must not make another in its place.
        draft.directory.mkdir()
        draft.state.mkdir()
        return draft

    def commit(self, draft: Checkpoint) -> str:
        """Make a draft durable, and return its name."""
        manifest = {
            "format": FORMAT,
            "identity": self.identity,
            "history": [asdict(epoch) for epoch in draft.history],
            "files": {
                path.relative_to(draft.directory).as_posix(): _checksum(path)
                for path in draft.directory.rglob("*")
                if path.is_file()
            },
        }
        (draft.directory / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        name = draft.directory.name.removeprefix(_DRAFT)
        Folder(draft.directory.parent).publish(draft.directory.name, name)
        self.objects.send(f"{name}/")
        return name

    def is_visible(self, name: str) -> bool:
        """Whether what a worker has committed is in the home, and not on its node's own disk."""
        return self.objects.is_remote or self.objects.local(f"{name}/{_MANIFEST}").exists()

    def with_latest(self, name: str, history: Sequence[Epoch]) -> dict[int, str]:
        """What is named once the checkpoint of this history's last epoch is."""
        best = self._best_epoch(history)
        return {e: known for e, known in self.named.items() if e == best} | {len(history): name}

    def stored(self) -> list[str]:
        """All checkpoints and drafts. Anything else, such as a backup, is the user's."""
        return [name[:-1] for name in self.objects.list() if _STORED.fullmatch(name)]

    def salvage(
        self, stored: Collection[str], known: Sequence[Epoch], can_grow: bool = True
    ) -> tuple[dict[int, str], list[Epoch]]:
        """What to name among those `stored`, and the epochs that this adds to the `known` ones.

        A lost worker or driver may have left checkpoints that carry on from the known epochs. One
        that was missed, as while its disk was away, counts again once it is back.
        """
        named = {epoch: name for epoch, name in self.named.items() if name in stored}
        most = math.inf if can_grow else len(known)
        others = sorted(
            name for name in {*stored} - {*named.values()} if 0 < _epoch_of(name) <= most
        )
        found = {name: self.history_of(name) for name in [*named.values(), *others] if others}
        for name, history in sorted(found.items(), key=lambda item: -len(item[1])):
            if len(history) < max(named, default=1):
                break
            best = self._best_epoch(history)
            bests = {len(h): n for n, h in reversed(found.items()) if h == history[:best]}
            is_sequel = all(a.metrics == b.metrics for a, b in zip(known, history, strict=False))
            if is_sequel and best in bests:
                return {best: bests[best], len(history): name}, history[len(known) :]
        return named, []

    def salvaged(self) -> "Checkpoints":
        """With the latest that are stored, for a training that has no record."""
        return replace(self, named=self.salvage(self.stored(), [])[0])

    def remove(self, names: Iterable[str]) -> None:
        """What cannot be removed, such as a file that is open elsewhere on NFS, is left."""
        for name in names:
            with suppress(OSError):
                self.objects.delete(f"{name}/")

    def history_of(self, name: str | None) -> list[Epoch]:
        """Empty unless the checkpoint is this trial's and has all its files, which are not read."""
        with suppress(ValueError):
            if name and (content := self.objects.read(f"{name}/{_MANIFEST}")):
                manifest = _read_manifest(content, self.objects.address(name))
                is_whole = manifest["files"].keys() <= self.objects.files(name).keys()
                if is_whole and manifest["identity"] == self.identity:
                    return [Epoch(**epoch) for epoch in manifest["history"]]
        return []

    def _best_epoch(self, history: Sequence[Epoch]) -> int:
        return self.goal.best_epoch([epoch.metrics for epoch in history])


def is_checkpoint(listed: str) -> bool:
    return bool(re.fullmatch(f"{_EPOCH}/", listed))


def _epoch_of(name: str) -> int:
    """0 for a draft."""
    return 0 if name.startswith(_DRAFT) else int(name.split("-")[1])
