"""The copy of a trial's best checkpoint, under `checkpoint/` among its run's artifacts."""

import json
from contextlib import suppress
from pathlib import Path

from trocar.tracking.artifacts import Artifacts, files_in
from trocar_trainables.runtime.checkpoints import Checkpoint, Checkpoints

FOLDER = "checkpoint"
MANIFEST = f"{FOLDER}/checkpoint.json"
_PICTURES = f"{FOLDER}/pictures/"


class CheckpointCopy:
    """MLflow's copy of one epoch's checkpoint.

    The manifest is stored last and removed first, so a copy that has a manifest is complete.
    """

    def __init__(self, artifacts: Artifacts, checkpoints: Checkpoints, epoch: int) -> None:
        self._artifacts, self._checkpoints, self._epoch = artifacts, checkpoints, epoch

    def is_present(self) -> bool:
        """Whether MLflow has this epoch's files, at the original's sizes where those are known."""
        sizes = self._artifacts.sizes(FOLDER)
        if MANIFEST not in sizes:
            return False
        try:
            manifest = json.loads(self._artifacts.read(MANIFEST))
        except ValueError:
            return False
        return (
            manifest["identity"] == self._checkpoints.identity
            and len(manifest["history"]) == self._epoch
            and all(f"{FOLDER}/{name}" in sizes for name in manifest["files"])
            and all(
                sizes.get(name) == file.stat().st_size for name, file in self._originals().items()
            )
        )

    def is_whole(self) -> bool:
        """As `is_present`, and a local copy's checksums hold too."""
        folder = self._artifacts.folder
        return self.is_present() and (not folder or Checkpoint.read(folder / FOLDER) is not None)

    def store(self) -> None:
        """Store the copy, unless it is there or there is no original."""
        if self.is_present():
            if self._is_stored_twice() and self._checkpoints.at(self._epoch):
                self._artifacts.relink(self._originals())
            return
        if not self._checkpoints.at(self._epoch):
            return
        files = self._originals()
        try:
            # Pictures come first, so that they arrive even if a larger file is refused.
            order = sorted(files, key=lambda name: (name == MANIFEST, _PICTURES not in name))
            self._replace({name: files[name] for name in order})
        except Exception:
            with suppress(Exception):
                self.remove()
            raise

    def store_pictures(self) -> None:
        """Store the pictures alone, in place of whatever was there."""
        if (pictures := self._checkpoints.pictures(self._epoch)) and (files := files_in(pictures)):
            self._replace({_PICTURES + name: file for name, file in files.items()})
        else:
            self.remove()

    def remove(self) -> None:
        """Remove all but the pictures."""
        names = (name for name in self._artifacts.sizes(FOLDER) if not name.startswith(_PICTURES))
        tops = {"/".join(name.split("/")[:2]) for name in names}
        for name in sorted(tops, key=lambda name: name != MANIFEST):
            self._artifacts.delete(name)

    def _replace(self, files: dict[str, Path]) -> None:
        if present := self._artifacts.sizes(FOLDER):
            if MANIFEST in present:
                self._artifacts.delete(MANIFEST)
            if set(present) != {MANIFEST}:
                self._artifacts.delete(FOLDER)
        self._artifacts.put(files)

    def _originals(self) -> dict[str, Path]:
        """Those that this machine has."""
        name = self._checkpoints.named.get(self._epoch)
        files = files_in(self._checkpoints.objects.local(name)) if name else {}
        return {f"{FOLDER}/{name}": file for name, file in files.items()}

    def _is_stored_twice(self) -> bool:
        if not (folder := self._artifacts.folder):
            return False
        pairs = ((file.stat(), (folder / name).stat()) for name, file in self._originals().items())
        return any(a.st_dev == b.st_dev and a.st_ino != b.st_ino for a, b in pairs)
