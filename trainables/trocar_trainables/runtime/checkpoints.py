"""A trial's checkpoints: the latest and the best, each whole or not there at all."""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.storage.objects import Objects

FORMAT = 1
_MANIFEST = "checkpoint.json"
_EPOCH = "epoch-([0-9]{4}|[1-9][0-9]{4,})"
_DRAFT = rf"\.draft-([0-9]+|of-{_EPOCH})/"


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
            manifest = json.loads((directory / _MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise InputError(f"{directory} was written by a newer trocar. Upgrade to open it.")
            if any(_checksum(directory / name) != crc for name, crc in manifest["files"].items()):
                return None
        except (FileNotFoundError, ValueError):
            return None
        history = [Epoch(**epoch) for epoch in manifest["history"]]
        return Checkpoint(directory, history, manifest["identity"])


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
    return crc


@dataclass(frozen=True)
class Checkpoints:
    """One trial's checkpoints. Only the holder of the trial's lock writes."""

    objects: Objects
    """All that is stored of the trial."""
    identity: str
    goal: Goal

    def path(self, epoch: int) -> Path:
        return self.objects.local(_key(epoch))

    def epochs(self) -> list[int]:
        """Those that have a checkpoint, whole or not, in order."""
        return sorted(int(name[6:-1]) for name in self.objects.list() if is_checkpoint(name))

    def drafts(self) -> list[str]:
        """The keys of what a killed process left half written, or half removed."""
        return [name for name in self.objects.list() if re.fullmatch(_DRAFT, name)]

    def at(self, epoch: int) -> Checkpoint | None:
        found = Checkpoint.read(self.path(epoch))
        return found if found and found.identity == self.identity else None

    def recover(self) -> tuple[Checkpoint | None, list[str]]:
        """The checkpoint to carry on from, and the names of the damaged ones, which are removed.

        If the best one is damaged, training goes back to before it, so that the score that a trial
        claims always has weights behind it.
        """
        self.remove_drafts()
        damaged: list[str] = []
        for epoch in reversed(self.epochs()):
            if found := self.at(epoch):
                best = self._best_epoch(found.history)
                if best == epoch or self.at(best):
                    return found, damaged
            damaged.append(_key(epoch))
            self.remove([epoch])
        return None, damaged

    def draft(self, history: Sequence[Epoch]) -> Checkpoint:
        """An empty checkpoint to fill, which does not count until it is committed."""
        folder = self.objects.local(f".draft-{len(history)}")
        draft = Checkpoint(folder, list(history), self.identity)
        draft.state.mkdir(parents=True)
        return draft

    def commit(self, draft: Checkpoint) -> None:
        """Make a draft durable, then drop the checkpoints that it supersedes."""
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
        latest = len(draft.history)
        if not self.objects.publish(draft.directory.name, _key(latest)):
            raise FileExistsError(f"another process has written {self.path(latest)}")
        self.remove(set(self.epochs()) - {latest, self._best_epoch(draft.history)})

    def remove(self, epochs: Iterable[int]) -> None:
        """The latest goes before the best, so that a crash leaves none that looks damaged.

        What cannot be removed, such as a file that is open elsewhere on NFS, stops no training.
        """
        for epoch in sorted(epochs, reverse=True):
            with suppress(OSError):
                self.objects.unpublish(_key(epoch), f".draft-of-{_key(epoch)}")

    def remove_drafts(self) -> None:
        for name in self.drafts():
            with suppress(OSError):
                self.objects.delete(name)

    def _best_epoch(self, history: Sequence[Epoch]) -> int:
        return self.goal.best_epoch([epoch.metrics for epoch in history])


def is_checkpoint(listed: str) -> bool:
    """Only a folder with just such a name is. Anything else, such as a backup, is the user's."""
    return bool(re.fullmatch(f"{_EPOCH}/", listed))


def _key(epoch: int) -> str:
    return f"epoch-{epoch:04d}"
