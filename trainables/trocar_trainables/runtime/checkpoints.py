"""A trial's checkpoints: the latest and the best, each whole or not there at all."""

import json
import re
import shutil
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.storage.files import publish
from trocar_trainables.storage.sharing import share_like_parent

FORMAT = 1
_MANIFEST = "checkpoint.json"
_EPOCH = "epoch-([0-9]{4}|[1-9][0-9]{4,})"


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


def remove(folders: Iterable[Path]) -> None:
    """Remove checkpoints so that a crash meanwhile leaves none that looks damaged.

    A trial's latest is removed before its best, and each is renamed before its files are deleted.
    """
    for folder in sorted(folders, reverse=True):
        renamed = folder.with_name(f".draft-of-{folder.name}")
        shutil.rmtree(renamed, ignore_errors=True)
        try:
            folder.rename(renamed)
        except OSError:
            # On a full disk, even a new name may not fit.
            renamed = folder
        shutil.rmtree(renamed)


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints in one trial's folder. Only the holder of the trial's lock writes."""

    directory: Path
    identity: str
    goal: Goal

    def path(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch:04d}"

    def folders(self) -> list[Path]:
        return sorted(self._named(_EPOCH), key=lambda path: int(path.name[6:]))

    def drafts(self) -> list[Path]:
        """What a killed process left half written, or half removed."""
        return self._named(rf"\.draft-([0-9]+|of-{_EPOCH})")

    def _named(self, pattern: str) -> list[Path]:
        """The folders with just such a name. Anything else, such as a backup, is the user's."""
        found = self.directory.glob("*")
        return [path for path in found if re.fullmatch(pattern, path.name) and path.is_dir()]

    def at(self, epoch: int) -> Checkpoint | None:
        found = Checkpoint.read(self.path(epoch))
        return found if found and found.identity == self.identity else None

    def recover(self) -> tuple[Checkpoint | None, list[str]]:
        """The checkpoint to carry on from, and the names of the damaged ones, which are removed.

        If the best one is damaged, training goes back to before it, so that the score that a trial
        claims always has weights behind it.
        """
        for draft in self.drafts():
            shutil.rmtree(draft)
        damaged: list[str] = []
        for folder in reversed(self.folders()):
            if found := self.at(int(folder.name[6:])):
                best = self._best_epoch(found.history)
                if best == len(found.history) or self.at(best):
                    return found, damaged
            damaged.append(folder.name)
            shutil.rmtree(folder)
        return None, damaged

    def draft(self, history: Sequence[Epoch]) -> Checkpoint:
        """An empty checkpoint to fill, which does not count until it is committed."""
        draft = Checkpoint(self.directory / f".draft-{len(history)}", list(history), self.identity)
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
        latest = self.path(len(draft.history))
        share_like_parent(draft.directory)
        publish(draft.directory, latest)
        for folder in set(self.folders()) - {latest, self.path(self._best_epoch(draft.history))}:
            # A file that is open elsewhere cannot be removed on NFS; the next commit tries again.
            shutil.rmtree(folder, ignore_errors=True)

    def _best_epoch(self, history: Sequence[Epoch]) -> int:
        return self.goal.best_epoch([epoch.metrics for epoch in history])
