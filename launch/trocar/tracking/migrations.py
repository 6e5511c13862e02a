"""All that tracking knows of what earlier releases stored. No other module asks how old a thing is.

Format 1 is that of release 0.1.0, and format 2 that of 0.2.0.
"""

import logging
import os
from typing import TYPE_CHECKING, Any

from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.text import redact_uri
from trocar.tracking.artifacts import Artifacts
from trocar.tracking.database import sqlite_path
from trocar.tracking.internals import transfer_timeout
from trocar.tracking.server import Server, explain, is_denied, is_missing, live_run
from trocar.tracking.versions import ORIGIN, PROTECTED, Version, Versions
from trocar_trainables.user_code.imports import users_tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

_log = logging.getLogger(__name__)

_COPY_OF, _COPIED_TO = "trocar.copy_of", "trocar.copied_to"


def upgrade_sync_state(saved: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 left the secrets in the query of the server's URI."""
    uri = redact_uri(saved["server"])
    is_own = saved["is_own"] if "is_own" in saved else _was_own(uri)
    return saved | {"server": uri, "is_own": is_own}


def _was_own(uri: str) -> bool:
    """Whether a URI is that of the home's database. Format 1 did not note that."""
    path = sqlite_path(uri)
    if uri == users_tracking_uri() or not (
        path and path.is_absolute() and path.name == "mlflow.db"
    ):
        return False
    # `Path.exists` raises for a folder of another user's.
    return Home.at(path.parent).has_had_sweeps() or not os.path.exists(path)  # noqa: PTH110


def ranking_filter(record: Record) -> dict[str, str]:
    """What the view of a sweep's ranked trials needs, to show no other run among them.

    Format 1 gave the parent run the winner's `best/` metrics, and MLflow cannot delete a metric.
    """
    return {"searchFilter": "tags.`trocar.run` != 'sweep'"} if record.header.began_as == 1 else {}


def must_stay(record: Record, artifacts: Artifacts, config: str) -> bool:
    """Whether a run's file `config` is one of format 1, with defaults that the record lacks."""
    return record.header.began_as == 1 and config in artifacts.sizes()


def are_migrated(versions: list[Version]) -> bool:
    """Whether none is of format 1, or a copy of one, so that they can be taken as they are."""
    return all(PROTECTED in v.tags and _COPY_OF not in v.tags for v in versions)


class MigratedVersions(Versions):
    """Versions, of which each that format 1 stored stands for its copy.

    Format 1 logged a model in its sweep's experiment. MLflow cannot point a version at other
    files, so such a version is copied to a new one, which takes over its aliases.
    """

    def __init__(self, server: Server, client: "MlflowClient") -> None:
        """Migrate this MLflow, if one search shows that it still needs it.

        Each version's tags say whether it is done. A mark on the whole MLflow could not: an account
        may see and copy only some models, and an earlier release may register another at any time.
        """
        super().__init__(server, client)
        self.uncopied: list[Version] = []
        """Those whose copy failed, and which still depend on their sweep."""
        if self._unmigrated():
            with server.changing("protection"):
                for version in self._unmigrated():
                    self._migrate(version)

    def get(self, name: str, number: int) -> Version:
        return self._current(super().get(name, number))

    def distinct(self, query: str) -> list[Version]:
        """As `search`, with each model once: a version and its copy are one."""
        found = {(v.name, v.number): v for v in map(self._current, self.search(query))}
        return list(found.values())

    def _current(self, version: Version) -> Version:
        """A version's copy if it has one, or else the version itself."""
        if not (number := version.tags.get(_COPIED_TO)):
            return version
        try:
            copy = super().get(version.name, int(number))
        except Exception as error:
            if is_missing(error):
                return version
            raise
        # A version that a user copied to another name has the tag too, but no such copy.
        return copy if copy.tags.get(_COPY_OF) == str(version.number) else version

    def _unmigrated(self) -> list[Version]:
        ours = self.search(f"tags.`{ORIGIN}` LIKE '%'")
        found = (v for v in ours if PROTECTED not in v.tags and _COPIED_TO not in v.tags)
        return sorted(found, key=lambda version: (version.name, version.number))

    def _migrate(self, version: Version) -> None:
        subject = f"Version {version.number} of {version.name}"
        try:
            if not self.is_gone(version):
                copy = self._copy(version)
                _log.warning(
                    f"{subject} is now also version {copy.number}, which has its aliases and "
                    "outlives its sweep."
                )
        except Exception as error:
            self.uncopied.append(version)
            # Another account's model is copied by that account's next command.
            if not is_denied(error):
                _log.warning(
                    f"{subject} still depends on its sweep's experiment, as copying it failed: "
                    f"{explain(error)}"
                )

    def _copy(self, version: Version) -> Version:
        """Copy a version. The original is tagged last, so an interrupted copy is tried again."""
        name, number = version.name, str(version.number)
        # This changes nothing. It fails, before the upload, if the account may not edit the model.
        self._client.set_model_version_tag(name, number, ORIGIN, version.tags[ORIGIN])
        begun = (v for v in self.search(f"tags.`{_COPY_OF}` = '{number}'") if v.name == name)
        copy = next(begun, None)
        if copy is None:
            run = live_run(self._client, version.run_id)
            # An ensemble's run is only its first member's.
            is_ensemble = "," in version.tags.get("trocar.trial", "")
            params = run.data.params if run and not is_ensemble else {}
            with transfer_timeout(), self.files(version).fetched() as model:
                source = self.upload(
                    model, version.run_id, {"trocar.model": name}, params, link=True
                )
            tags = version.tags | {_COPY_OF: number}
            copy = self.register(name, source, tags, version.scores, version.card)
        for alias, target in self._client.get_registered_model(name).aliases.items():
            if str(target) == number:
                self._client.set_registered_model_alias(name, alias, str(copy.number))
        self._client.set_model_version_tag(name, number, _COPIED_TO, str(copy.number))
        return copy
