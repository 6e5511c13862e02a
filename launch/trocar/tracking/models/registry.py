"""A registered model's versions and aliases."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trocar.errors import RunError
from trocar.store.home import Home
from trocar.tracking.entries import LONGEST_TEXT as LONGEST_TEXT
from trocar.tracking.models.versions import Versions
from trocar.tracking.server import Server, explain, is_denied
from trocar.tracking.timeouts import transferring
from trocar_trainables import InputError
from trocar_trainables.support.wording import suggest

_log = logging.getLogger(__name__)

CHAMPION, CHALLENGER = "champion", "challenger"
_REPLACED = "trocar.replaced"


class Registry:
    def __init__(self, home: Home) -> None:
        self.server = Server(home)
        self.client = self.server.checked_client()
        self._versions = Versions(self.server, self.client)
        try:
            self._versions.protect(_log.warning)
        except MlflowException as error:
            raise InputError(f"cannot use MLflow at {self.server.name}: {explain(error)}") from None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One change at a time in a home, and MLflow's errors as ours."""

        try:
            with FileLock(self.server.home.root / "registry.lock"), self.server.as_default():
                yield
        except MlflowException as error:
            raise RunError(f"MLflow at {self.server.name}: {explain(error)}") from None

    def exists(self, name: str) -> bool:
        return bool(self.client.search_registered_models(f"name = '{checked(name)}'"))

    def alias(self, name: str, alias: str) -> ModelVersion | None:
        if not self.exists(name):
            return None
        version = self.client.get_registered_model(name).aliases.get(alias)
        return self._versions.get(name, str(version)) if version else None

    def champion(self, name: str) -> ModelVersion:
        if found := self.alias(name, CHAMPION):
            return found
        if self.exists(name):
            raise InputError(f"the model {name!r} has no champion. Promote one.")
        known = [model.name for model in self.client.search_registered_models()]
        hint = suggest(name, known) if known else "it has none. Promote a sweep, or check --home."
        raise InputError(f"no model {name!r} in {self.server.name}: {hint}")

    def versions_tagged(self, name: str, tag: str, digest: str) -> list[ModelVersion]:
        """The versions that have this digest as a tag's value, newest first.

        One that has been copied counts as its copy, and one whose files are gone is left out.
        """
        query = f"name = '{checked(name)}' and tags.`{tag}` = '{digest}'"
        found = {
            int(v.version): v for v in map(self._versions.current, self._versions.search(query))
        }
        return [
            found[n] for n in sorted(found, reverse=True) if not self._versions.is_gone(found[n])
        ]

    def upload(self, name: str, model: Path, sweep: str, run_id: str | None) -> str:
        """Store a model's folder for a coming version of `name`, and return its URI."""
        return self._versions.upload(model, run_id, {"trocar.model": name, "trocar.sweep": sweep})

    def add_version(
        self, name: str, source: str, run_id: str | None, tags: dict[str, str]
    ) -> ModelVersion:
        """Register what `upload` stored. The version links to the run that was given there."""
        if not self.exists(name):
            self.client.create_registered_model(name)
        return self._versions.register(name, source, tags)

    def set_tags(self, version: ModelVersion, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(version.name, version.version, key, value)

    def set_card(self, version: ModelVersion, card: str) -> None:
        """Give a version its model card, as its description and as a file."""
        self._versions.files(version).write("model_card.md", card)
        self.client.update_model_version(version.name, version.version, card[:LONGEST_TEXT])

    def set_challenger(self, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(version.name, CHALLENGER, version.version)

    def download(self, model: str, into: Path) -> Path:
        """Fetch a registered name's champion, or whatever an MLflow URI or a path points to."""
        into.mkdir()
        try:
            uri = model
            if version := self._version_at(model):
                self._require_files(version)
                uri = self._versions.location(version)
            with self.server.as_default(), transferring():
                path = download_artifacts(uri, dst_path=str(into))
        except (MlflowException, OSError) as error:
            raise InputError(f"cannot fetch the model {model}: {explain(error)}") from None
        return Path(path)

    def _require_files(self, version: ModelVersion) -> None:
        if self._versions.is_gone(version):
            raise InputError(
                f"the files of version {version.version} of {version.name} are gone from MLflow. "
                "Promote another model in its place, with --force."
            )

    def _version_at(self, model: str) -> ModelVersion | None:
        """The version that a name or a URI stands for, if any, or else that version's copy."""
        if not re.search(r"[:/]", model):
            return self.champion(model)
        if found := re.fullmatch(r"models:/([^/@]+)/(\d+)", model):
            return self._versions.get(found[1], found[2])
        if found := re.fullmatch(r"models:/([^/@]+)@([\w-]+)", model):
            return self._versions.current(self.client.get_model_version_by_alias(*found.groups()))
        if re.fullmatch(r"models:/m-\w+", model):
            versions = self._versions.search(f"source_path = '{model}'")
            return next(map(self._versions.current, versions), None)
        return None

    def replace_champion(self, version: ModelVersion, replaced: ModelVersion | None) -> None:
        """Moving the alias is the one step that counts; all before it can be repeated."""
        name, now = version.name, self.alias(version.name, CHAMPION)
        if (now and now.version) != (replaced and replaced.version):
            raise RunError(f"the champion of {name} changed during the comparison. Promote again.")
        if replaced:
            self.client.set_model_version_tag(name, version.version, _REPLACED, replaced.version)
        self.set_champion(name, version.version)

    def set_champion(self, name: str, version: str) -> None:
        chosen = self._versions.get(name, version)
        self._require_files(chosen)
        version = chosen.version
        self.client.set_registered_model_alias(name, CHAMPION, version)
        if (challenger := self.alias(name, CHALLENGER)) and int(challenger.version) == int(version):
            try:
                self.client.delete_registered_model_alias(name, CHALLENGER)
            except MlflowException as error:
                # On a shared server only the model's owner may. The next refusal moves the alias.
                if not is_denied(error):
                    raise


def checked(name: str) -> str:
    """A name that is plain text in a model URI and in MLflow's queries."""
    if not re.fullmatch(r"\w([\w .-]{0,200}\w)?", name):
        raise InputError(
            f"{name!r} cannot name a model. Use letters, digits, spaces, dots, dashes and "
            "underscores."
        )
    return name
