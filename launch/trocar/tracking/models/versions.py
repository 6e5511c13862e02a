"""Where the files of registered models are kept, so that they outlive their sweeps.

Deleting an experiment deletes the models that were logged in it, so models are logged in an
experiment of their own. Earlier releases logged each in its sweep's. MLflow cannot point a version
at other files, so such a version is copied to a new one, which takes over its aliases.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trocar.tracking.artifacts import Artifacts, files_in
from trocar.tracking.experiments import MODELS_EXPERIMENT, experiment_id
from trocar.tracking.server import Server, every, explain, is_denied, is_missing, live_run
from trocar.tracking.timeouts import transferring

_ORIGIN = "trocar.origin"
"""A tag of every version that an earlier release registered."""
_PROTECTED, _COPY_OF, _COPIED_TO = "trocar.protected", "trocar.copy_of", "trocar.copied_to"


class Versions:
    def __init__(self, server: Server, client: MlflowClient) -> None:
        self._server, self._client = server, client

    def upload(
        self, model: Path, run_id: str | None, tags: dict[str, str], link: bool = False
    ) -> str:
        """Store a model's folder, and return its URI. With `link`, local files are not copied."""
        experiment = experiment_id(self._server, self._client, MODELS_EXPERIMENT)
        logged = self._client.create_logged_model(experiment, "model", self._if_live(run_id), tags)
        Artifacts(self._server, logged.artifact_location).put(files_in(model), link)
        self._client.finalize_logged_model(logged.model_id, "READY")
        return f"models:/{logged.model_id}"

    def register(
        self, name: str, source: str, tags: dict[str, str], description: str | None = None
    ) -> ModelVersion:
        """Make a version of what `upload` stored. It links to the run that was given there."""
        logged = self._client.get_logged_model(source.removeprefix("models:/"))
        with self._server.as_default():
            return self._client.create_model_version(
                name,
                source,
                logged.source_run_id or None,
                tags | {_PROTECTED: "yes"},
                description=description,
                model_id=logged.model_id,
            )

    def search(self, query: str) -> Iterator[ModelVersion]:
        return every(self._client.search_model_versions, query)

    def get(self, name: str, number: str) -> ModelVersion:
        """The version of this number or, if it has been copied, its copy."""
        return self.current(self._client.get_model_version(name, number))

    def current(self, version: ModelVersion) -> ModelVersion:
        if not (number := version.tags.get(_COPIED_TO)):
            return version
        try:
            copy = self._client.get_model_version(version.name, number)
        except MlflowException as error:
            if is_missing(error):
                return version
            raise
        # A version that a user copied to another name has brought its tags along.
        return copy if copy.tags.get(_COPY_OF) == str(version.version) else version

    def location(self, version: ModelVersion) -> str:
        """Of its files. Unlike its source, this still resolves once its experiment is deleted."""
        return str(self._client.get_model_version_download_uri(version.name, version.version))

    def files(self, version: ModelVersion) -> Artifacts:
        return Artifacts(self._server, self.location(version))

    def is_gone(self, version: ModelVersion) -> bool:
        return not self.files(version).sizes()

    def protect(self, tell: Callable[[str], None]) -> list[ModelVersion]:
        """Copy the versions whose files lie in a sweep's experiment. Returns those that failed."""
        if not self._exposed():
            return []
        failed = []
        with FileLock(self._server.home.root / "protection.lock"):
            for version in self._exposed():
                try:
                    if not self.is_gone(version):
                        tell(
                            f"Version {version.version} of {version.name} is now also version "
                            f"{self._copy(version).version}, which has its aliases and outlives "
                            "its sweep."
                        )
                except Exception as error:
                    failed.append(version)
                    # Another account's model is protected by that account's next command.
                    if not is_denied(error):
                        tell(
                            f"Version {version.version} of {version.name} still depends on its "
                            f"sweep's experiment, as copying it failed: {explain(error)}"
                        )
        return failed

    def _exposed(self) -> list[ModelVersion]:
        ours = self.search(f"tags.`{_ORIGIN}` LIKE '%'")
        exposed = (v for v in ours if _PROTECTED not in v.tags and _COPIED_TO not in v.tags)
        return sorted(exposed, key=lambda version: (version.name, int(version.version)))

    def _copy(self, version: ModelVersion) -> ModelVersion:
        """The original is marked last, so an interrupted copy is found again and finished."""
        name, number = version.name, str(version.version)
        # This is refused to an account that could not finish, before anything is uploaded.
        self._client.set_model_version_tag(name, number, _ORIGIN, version.tags[_ORIGIN])
        begun = (v for v in self.search(f"tags.`{_COPY_OF}` = '{number}'") if v.name == name)
        copy = next(begun, None)
        if copy is None:
            with tempfile.TemporaryDirectory() as scratch, transferring():
                model = self.files(version).folder or Path(
                    download_artifacts(
                        self.location(version), dst_path=scratch, tracking_uri=self._server.uri
                    )
                )
                source = self.upload(model, version.run_id, {"trocar.model": name}, link=True)
            tags = version.tags | {_COPY_OF: number}
            copy = self.register(name, source, tags, version.description)
        for alias, target in self._client.get_registered_model(name).aliases.items():
            if str(target) == number:
                self._client.set_registered_model_alias(name, alias, copy.version)
        self._client.set_model_version_tag(name, number, _COPIED_TO, str(copy.version))
        return copy

    def _if_live(self, run_id: str | None) -> str | None:
        """A server refuses a version that names a run which is gone."""
        return run_id if live_run(self._client, run_id) else None
