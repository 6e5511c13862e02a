"""Storing the versions of registered models so that they outlive their sweeps.

Deleting an experiment deletes the models that were logged in it, so models are logged in an
experiment of their own. Release 0.1.0 logged each in its sweep's. MLflow cannot point a version
at other files, so such a version is copied to a new one, which takes over its aliases.
"""

import json
import logging
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModel, Metric
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trocar.tracking.artifacts import Artifacts, files_in
from trocar.tracking.entries import legal_name
from trocar.tracking.experiments import MODELS_EXPERIMENT, experiment_id
from trocar.tracking.internals import transfer_timeout
from trocar.tracking.server import Server, all_pages, explain, is_denied, is_missing, live_run

_log = logging.getLogger(__name__)

ORIGIN = "trocar.origin"
"""A tag of every version that trocar registers: a digest of the checkpoints that it came from."""
_PROTECTED, _COPY_OF, _COPIED_TO = "trocar.protected", "trocar.copy_of", "trocar.copied_to"


@dataclass(frozen=True)
class Version:
    """One version of a registered model, as it was when MLflow was asked."""

    name: str
    number: int
    source: str
    """The URI of its logged model."""
    run_id: str | None
    """The run of the trial that it came from."""
    tags: dict[str, str]
    card: str
    """Its description."""

    @property
    def scores(self) -> dict[str, float]:
        """The scores among its tags, by metric."""
        scores = {}
        for key, value in self.tags.items():
            if not key.startswith(("trocar.", "mlflow.")):
                with suppress(ValueError):
                    scores[key] = float(value)
        return scores


class Versions:
    """Stores, finds and copies versions. It leaves MLflow's errors to its caller."""

    def __init__(self, server: Server, client: MlflowClient) -> None:
        self._server, self._client = server, client

    def upload(
        self,
        model: Path,
        run_id: str | None,
        tags: dict[str, str],
        params: dict[str, str],
        link: bool = False,
    ) -> str:
        """Store a model's folder, and return its URI. With `link`, local files are not copied."""
        experiment = experiment_id(self._server, self._client, MODELS_EXPERIMENT)
        # A server refuses to register a model that names a deleted run.
        run_id = run_id if live_run(self._client, run_id) else None
        try:
            logged = self._client.create_logged_model(experiment, "model", run_id, tags, params)
        except MlflowException as error:
            # Nor may a model name a run that this account can only read.
            if not is_denied(error):
                raise
            logged = self._client.create_logged_model(experiment, "model", None, tags, params)
        Artifacts(self._server, logged.artifact_location).put(files_in(model), link)
        self._client.finalize_logged_model(logged.model_id, "READY")
        return f"models:/{logged.model_id}"

    def register(
        self,
        name: str,
        source: str,
        tags: dict[str, str],
        metrics: Mapping[str, float],
        card: str | None = None,
    ) -> Version:
        """Make a version of what `upload` stored. It links to the run that was given there."""
        logged = self._client.get_logged_model(source.removeprefix("models:/"))
        self._log_metrics(name, logged, metrics)
        with self._server.as_default():
            version = self._client.create_model_version(
                name,
                source,
                logged.source_run_id or None,
                tags | {_PROTECTED: "yes"},
                description=card,
                model_id=logged.model_id,
            )
        # Without this tag, the logged model's page says "Not registered".
        registered = json.dumps([{"name": name, "version": version.version}])
        self._client.set_logged_model_tags(logged.model_id, {"mlflow.modelVersions": registered})
        return _version(version)

    def search(self, query: str) -> Iterator[Version]:
        return map(_version, all_pages(self._client.search_model_versions, query))

    def get(self, name: str, number: int) -> Version:
        """The version of this number or, if it has been copied, its copy."""
        return self.current(_version(self._client.get_model_version(name, str(number))))

    def current(self, version: Version) -> Version:
        """A version's copy if it has one, or else the version itself."""
        if not (number := version.tags.get(_COPIED_TO)):
            return version
        try:
            copy = _version(self._client.get_model_version(version.name, number))
        except MlflowException as error:
            if is_missing(error):
                return version
            raise
        # A version that a user copied to another name has the tag too, but no such copy.
        return copy if copy.tags.get(_COPY_OF) == str(version.number) else version

    def location(self, version: Version) -> str:
        """The URI of its files. Unlike its source, this works after its experiment is deleted."""
        return str(self._client.get_model_version_download_uri(version.name, str(version.number)))

    def files(self, version: Version) -> Artifacts:
        return Artifacts(self._server, self.location(version))

    def is_gone(self, version: Version) -> bool:
        return not self.files(version).sizes()

    def protect(self) -> list[Version]:
        """Copy the versions whose files lie in a sweep's experiment. Returns those that failed."""
        if not self._unprotected():
            return []
        failed = []
        with self._server.home.lock("protection"):
            for version in self._unprotected():
                try:
                    if not self.is_gone(version):
                        copy = self._copy(version)
                        _log.warning(
                            f"Version {version.number} of {version.name} is now also version "
                            f"{copy.number}, which has its aliases and outlives its sweep."
                        )
                except Exception as error:
                    failed.append(version)
                    # Another account's model is copied by that account's next command.
                    if not is_denied(error):
                        _log.warning(
                            f"Version {version.number} of {version.name} still depends on its "
                            f"sweep's experiment, as copying it failed: {explain(error)}"
                        )
        return failed

    def _unprotected(self) -> list[Version]:
        ours = self.search(f"tags.`{ORIGIN}` LIKE '%'")
        found = (v for v in ours if _PROTECTED not in v.tags and _COPIED_TO not in v.tags)
        return sorted(found, key=lambda version: (version.name, version.number))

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
            params = (
                run.data.params if run and "," not in version.tags.get("trocar.trial", "") else {}
            )
            with tempfile.TemporaryDirectory() as scratch, transfer_timeout():
                model = self.files(version).folder or Path(
                    download_artifacts(
                        self.location(version), dst_path=scratch, tracking_uri=self._server.uri
                    )
                )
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

    def _log_metrics(self, name: str, logged: LoggedModel, metrics: Mapping[str, float]) -> None:
        """Give a logged model its metrics.

        MLflow takes them only through a run. That run is a new one beside the model: in the
        trial's run they would add a step to its curves, and be deleted with the sweep.
        """
        if not metrics:
            return
        now = int(time.time() * 1000)
        run = self._client.create_run(logged.experiment_id, now, run_name=f"scores of {name}")
        points = [
            Metric(legal_name(metric), value, now, 0, model_id=logged.model_id)
            for metric, value in metrics.items()
        ]
        try:
            self._client.log_batch(run.info.run_id, points, synchronous=True)
        finally:
            self._client.set_terminated(run.info.run_id)


def _version(found: ModelVersion) -> Version:
    return Version(
        found.name,
        int(found.version),
        str(found.source),
        found.run_id or None,
        dict(found.tags),
        found.description or "",
    )
