"""A registered model's versions and aliases."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trocar.environment import environment
from trocar.errors import RunError
from trocar.home import Home, HomePath
from trocar.tracking.server import Server, explain
from trocar_trainables import InputError
from trocar_trainables.wording import suggest

CHAMPION, CHALLENGER = "champion", "challenger"
LONGEST_TEXT = 4900
"""MLflow's columns for descriptions and tags hold 5,000 characters."""
_REPLACED = "trocar.replaced"


class Registry:
    def __init__(self, home: Home) -> None:
        self.server = Server(home)
        self.client = self.server.checked_client()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One change at a time in a home, and MLflow's errors as ours."""

        try:
            with FileLock(self.server.home.root / "registry.lock"), self._as_default():
                yield
        except MlflowException as error:
            raise RunError(f"MLflow at {self.server.name}: {explain(error)}") from None

    def _as_default(self) -> AbstractContextManager[None]:
        """MLflow resolves model URIs through its default client, whichever client is asked."""
        return environment({"MLFLOW_TRACKING_URI": self.server.uri})

    def exists(self, name: str) -> bool:
        return bool(self.client.search_registered_models(f"name = '{checked(name)}'"))

    def alias(self, name: str, alias: str) -> ModelVersion | None:
        if not self.exists(name):
            return None
        version = self.client.get_registered_model(name).aliases.get(alias)
        return self.client.get_model_version(name, str(version)) if version else None

    def champion(self, name: str) -> ModelVersion:
        if found := self.alias(name, CHAMPION):
            return found
        if self.exists(name):
            raise InputError(f"the model {name!r} has no champion. Promote one.")
        known = [model.name for model in self.client.search_registered_models()]
        hint = suggest(name, known) if known else "it has none. Promote a sweep, or check --home."
        raise InputError(f"no model {name!r} in {self.server.name}: {hint}")

    def versions_tagged(self, name: str, tag: str, digest: str) -> list[ModelVersion]:
        """The versions that have this digest as a tag's value, newest first."""
        query = f"name = '{checked(name)}' and tags.`{tag}` = '{digest}'"
        return sorted(self.client.search_model_versions(query), key=lambda v: -int(v.version))

    def upload(self, name: str, model: Path, sweep: str, run_id: str | None) -> str:
        """Store a model's folder for a coming version of `name`, and return its URI."""
        experiment = self.server.experiment(self.client, sweep)
        logged = self.client.create_logged_model(experiment, "model", run_id)
        self.client.log_model_artifacts(logged.model_id, str(model))
        self.client.finalize_logged_model(logged.model_id, "READY")
        return f"models:/{logged.model_id}"

    def add_version(
        self, name: str, source: str, run_id: str | None, tags: dict[str, str]
    ) -> ModelVersion:
        """Register what `upload` stored."""
        if not self.exists(name):
            self.client.create_registered_model(name)
        model_id = source.removeprefix("models:/")
        return self.client.create_model_version(name, source, run_id, tags, model_id=model_id)

    def set_tags(self, version: ModelVersion, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(version.name, version.version, key, value)

    def set_card(self, version: ModelVersion, card: str) -> None:
        """Give a version its model card, as its description and as a file."""
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "model_card.md")
            file.write_text(card, encoding="utf-8")
            self.client.log_model_artifact(str(version.source).removeprefix("models:/"), str(file))
        self.client.update_model_version(version.name, version.version, card[:LONGEST_TEXT])

    def set_challenger(self, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(version.name, CHALLENGER, version.version)

    def download(self, model: str, into: Path) -> Path:
        """Fetch a registered name's champion, or whatever an MLflow URI or a path points to."""

        uri = model if re.search(r"[:/]", model) else self.champion(model).source
        into.mkdir()
        try:
            with self._as_default():
                path = download_artifacts(uri, dst_path=str(into))
        except (MlflowException, OSError) as error:
            raise InputError(f"cannot fetch the model {model}: {explain(error)}") from None
        return Path(path)

    def crown(self, version: ModelVersion, replaced: ModelVersion | None) -> None:
        """Moving the alias is the one step that counts; all before it can be repeated."""
        name, now = version.name, self.alias(version.name, CHAMPION)
        if (now and now.version) != (replaced and replaced.version):
            raise RunError(f"the champion of {name} changed during the comparison. Promote again.")
        if replaced:
            self.client.set_model_version_tag(name, version.version, _REPLACED, replaced.version)
        self.set_champion(name, version.version)

    def set_champion(self, name: str, version: str) -> None:
        self.client.set_registered_model_alias(name, CHAMPION, version)
        if (challenger := self.alias(name, CHALLENGER)) and int(challenger.version) == int(version):
            self.client.delete_registered_model_alias(name, CHALLENGER)


def checked(name: str) -> str:
    """A name that is plain text in a model URI and in MLflow's queries."""
    if not re.fullmatch(r"\w([\w .-]{0,200}\w)?", name):
        raise InputError(
            f"{name!r} cannot name a model. Use letters, digits, spaces, dots, dashes and "
            "underscores."
        )
    return name


def rollback(model: str, *, home: HomePath = None) -> int:
    """Make the champion's predecessor the champion again, and return its version."""
    registry = Registry(Home.at(home))
    with registry.changing():
        champion = registry.champion(model)
        if not (previous := champion.tags.get(_REPLACED)):
            raise InputError(f"version {champion.version} of {model} replaced no champion.")
        registry.set_champion(model, previous)
        registry.client.set_model_version_tag(model, champion.version, "trocar.rolled_back", "yes")
    return int(previous)
