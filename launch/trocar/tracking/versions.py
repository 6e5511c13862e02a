"""Storing the versions of registered models so that they outlive their sweeps.

Deleting an experiment deletes the models that were logged in it, so models are logged in an
experiment of their own.
"""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trocar.tracking.artifacts import MODELS_EXPERIMENT, Artifacts, files_in
from trocar.tracking.entries import legal_name
from trocar.tracking.server import Server, all_pages, is_denied, live_run

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel
    from mlflow.entities.model_registry import ModelVersion

CHAMPION, CHALLENGER = "champion", "challenger"
ORIGIN = "trocar.origin"
"""A tag of every version that trocar registers: a digest of the checkpoints that it came from."""
PROTECTED = "trocar.protected"
"""A tag of every version whose files are in the models' own experiment."""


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
    """Stores and finds versions. It leaves MLflow's errors to its caller."""

    def __init__(self, server: Server, client: "MlflowClient") -> None:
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
        experiment = self._server.experiment_id(self._client, MODELS_EXPERIMENT)
        # A server refuses to register a model that names a deleted run.
        run_id = run_id if live_run(self._client, run_id) else None
        try:
            logged = self._client.create_logged_model(experiment, "model", run_id, tags, params)
        except Exception as error:
            # Nor may a model name a run that this account can only read.
            if not is_denied(error):
                raise
            logged = self._client.create_logged_model(experiment, "model", None, tags, params)
        self._server.artifacts(logged.artifact_location).put(files_in(model), link)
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
                tags | {PROTECTED: "yes"},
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
        return _version(self._client.get_model_version(name, str(number)))

    def location(self, version: Version) -> str:
        """The URI of its files. Unlike its source, this works after its experiment is deleted."""
        return str(self._client.get_model_version_download_uri(version.name, str(version.number)))

    def files(self, version: Version) -> Artifacts:
        return self._server.artifacts(self.location(version))

    def is_gone(self, version: Version) -> bool:
        return not self.files(version).sizes()

    def _log_metrics(self, name: str, logged: "LoggedModel", metrics: Mapping[str, float]) -> None:
        """Give a logged model its metrics.

        MLflow takes them only through a run. That run is a new one beside the model: in the
        trial's run they would add a step to its curves, and be deleted with the sweep.
        """
        from mlflow.entities import Metric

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


def _version(found: "ModelVersion") -> Version:
    return Version(
        found.name,
        int(found.version),
        str(found.source),
        found.run_id or None,
        dict(found.tags),
        found.description or "",
    )
