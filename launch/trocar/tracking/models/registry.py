"""MLflow's model registry, in trocar's terms: versions, the champion and the challenger."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException

from trocar.errors import RunError
from trocar.storage.home import Home
from trocar.text import redact
from trocar.tracking.entries import LONGEST_TEXT
from trocar.tracking.internals import transfer_timeout
from trocar.tracking.migrations import MigratedVersions
from trocar.tracking.mirror.checkpoint_copy import FOLDER, MANIFEST
from trocar.tracking.models.folder import CARD
from trocar.tracking.server import Server, explain, is_denied, live_run
from trocar.tracking.versions import CHALLENGER, CHAMPION, Version
from trocar_trainables import InputError
from trocar_trainables.wording import suggest

_log = logging.getLogger(__name__)

_REPLACED = "trocar.replaced"
"""A champion's tag: the number of the version that was the champion before it."""


class Registry:
    """The registry of the MLflow that a home uses. Constructing it checks the connection."""

    def __init__(self, home: Home) -> None:
        self.server = Server(home)
        self._client = self.server.checked_client()
        with self.server.required():
            self._versions = MigratedVersions(self.server, self._client)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the home's registry lock, and raise MLflow's errors as `RunError`."""
        try:
            with self.server.changing("registry"), self.server.as_default():
                yield
        except MlflowException as error:
            raise RunError(f"MLflow at {self.server.name}: {explain(error)}") from None

    def exists(self, name: str) -> bool:
        require_legal_name(name)
        return bool(self._client.search_registered_models(f"name = '{name}'"))

    def alias(self, name: str, alias: str) -> Version | None:
        """The version that has this alias, if any."""
        if not self.exists(name):
            return None
        number = self._client.get_registered_model(name).aliases.get(alias)
        return self._versions.get(name, int(number)) if number else None

    def champion(self, name: str) -> Version:
        """Raises `InputError` if the model does not exist or has no champion."""
        if found := self.alias(name, CHAMPION):
            return found
        if self.exists(name):
            raise InputError(f"the model {name!r} has no champion. Promote one.")
        known = [model.name for model in self._client.search_registered_models()]
        hint = suggest(name, known) if known else "it has none. Promote a sweep, or check --home."
        raise InputError(f"no model {name!r} in {self.server.name}: {hint}")

    def versions_tagged(self, name: str, tag: str, digest: str) -> list[Version]:
        """The versions with this digest as a tag's value that still have files, newest first."""
        require_legal_name(name)
        found = self._versions.distinct(f"name = '{name}' and tags.`{tag}` = '{digest}'")
        found.sort(key=lambda version: -version.number)
        return [version for version in found if not self._versions.is_gone(version)]

    def upload(
        self, name: str, model: Path, sweep: str, run_id: str | None, params: dict[str, str]
    ) -> str:
        """Store a model's folder for a coming version of `name`, and return its URI."""
        self._require_right_to_change(name)
        tags = {"trocar.model": name, "trocar.sweep": sweep}
        return self._versions.upload(model, run_id, tags, params)

    def add_version(
        self, name: str, source: str, tags: dict[str, str], metrics: Mapping[str, float]
    ) -> Version:
        """Register what `upload` stored. The version links to the run that was given there."""
        if not self.exists(name):
            self._client.create_registered_model(name)
        return self._versions.register(name, source, tags, metrics)

    def set_tags(self, version: Version, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(version.name, str(version.number), key, value)

    def set_card(self, version: Version, card: str) -> None:
        """Give a version its model card, as its description and as a file."""
        self._versions.files(version).write(CARD, card)
        self._client.update_model_version(version.name, str(version.number), card[:LONGEST_TEXT])

    def link_from_run(self, version: Version) -> None:
        """Have its trial's run list it as a model."""
        model_id = version.source.removeprefix("models:/")
        run = live_run(self._client, version.run_id)
        listed = run.outputs.model_outputs if run and run.outputs else []
        if run and model_id not in (output.model_id for output in listed):
            # The run may be another account's.
            with suppress(MlflowException):
                self._client.log_outputs(run.info.run_id, [LoggedModelOutput(model_id, 0)])

    def set_challenger(self, version: Version) -> None:
        self._client.set_registered_model_alias(version.name, CHALLENGER, str(version.number))

    def replace_champion(self, version: Version, replaced: Version | None) -> None:
        """Make a version the champion. Raises `RunError` if `replaced` no longer is."""
        now = self.alias(version.name, CHAMPION)
        if (now and now.number) != (replaced and replaced.number):
            raise RunError(
                f"the champion of {version.name} changed during the comparison. Promote again."
            )
        if replaced:
            self.set_tags(version, {_REPLACED: str(replaced.number)})
        self._set_champion(version)

    def roll_back(self, name: str) -> Version:
        """Restore the champion that the present one replaced, and return it."""
        champion = self.champion(name)
        self._require_right_to_change(name)
        if not (number := champion.tags.get(_REPLACED)):
            raise InputError(f"version {champion.number} of {name} replaced no champion.")
        previous = self._versions.get(name, int(number))
        self._set_champion(previous)
        self.set_tags(champion, {"trocar.rolled_back": "yes"})
        return previous

    def download(self, model: str, into: Path) -> Path:
        """Fetch a registered name's champion, or whatever an MLflow URI or a path points to."""
        into.mkdir()
        try:
            uri = model
            if version := self._version_at(model):
                self._require_files(version)
                uri = self._versions.location(version)
            with self.server.as_default(), transfer_timeout():
                path = download_artifacts(uri, dst_path=str(into))
        except (MlflowException, OSError) as error:
            raise InputError(f"cannot fetch the model {redact(model)}: {explain(error)}") from None
        return Path(path)

    def numbered_uri(self, model: str) -> str:
        """The URI, by number, of the version that a `models:/` URI stands for now."""
        try:
            version = self._version_at(model)
        except MlflowException as error:
            raise InputError(f"cannot fetch the model {model}: {explain(error)}") from None
        if version is None:
            raise InputError(f"{model}: name a model as models:/NAME@ALIAS or models:/NAME/NUMBER.")
        return f"models:/{version.name}/{version.number}"

    def download_checkpoint(self, run_id: str, into: Path) -> Path | None:
        """Fetch a run's copy of its trial's checkpoint. Returns None if it has none."""
        run = live_run(self._client, run_id)
        if not run or MANIFEST not in self.server.artifacts(run.info.artifact_uri).sizes(FOLDER):
            return None
        return self.download(f"runs:/{run_id}/{FOLDER}", into)

    def _set_champion(self, version: Version) -> None:
        self._require_files(version)
        self._client.set_registered_model_alias(version.name, CHAMPION, str(version.number))
        if bucket := self._versions.files(version).bucket:
            _log.info(f"MLflow's own client can load the model from {bucket.address()}")
        challenger = self.alias(version.name, CHALLENGER)
        if challenger and challenger.number == version.number:
            try:
                self._client.delete_registered_model_alias(version.name, CHALLENGER)
            except MlflowException as error:
                # On a shared server only the model's owner may. The next challenger takes it over.
                if not is_denied(error):
                    raise

    def _require_right_to_change(self, name: str) -> None:
        """Raise `InputError` for another account's model. The request for that changes nothing."""
        if not (self.server.is_served and self.exists(name)):
            return
        try:
            description = self._client.get_registered_model(name).description
            self._client.update_registered_model(name, description or "")
        except MlflowException as error:
            if not is_denied(error):
                raise
            raise InputError(
                f"the model {name!r} belongs to another account. Ask its owner to grant you EDIT "
                "on it, or promote under another --name."
            ) from None

    def _require_files(self, version: Version) -> None:
        if self._versions.is_gone(version):
            raise InputError(
                f"the files of version {version.number} of {version.name} are gone from MLflow. "
                "Promote another model in its place, with --force."
            )

    def _version_at(self, model: str) -> Version | None:
        """The version that a name or URI stands for. None for any other URI."""
        if not re.search(r"[:/]", model):
            return self.champion(model)
        if found := re.fullmatch(r"models:/([^/@]+)/(\d+)", model):
            return self._versions.get(found[1], int(found[2]))
        if found := re.fullmatch(r"models:/([^/@]+)@([\w-]+)", model):
            aliased = self._client.get_model_version_by_alias(*found.groups())
            return self._versions.get(aliased.name, int(aliased.version))
        if re.fullmatch(r"models:/m-\w+", model):
            return next(iter(self._versions.distinct(f"source_path = '{model}'")), None)
        return None


def require_legal_name(name: str) -> None:
    """Raise `InputError` unless a model's name is plain text in a URI and in MLflow's queries."""
    if not re.fullmatch(r"\w([\w .-]{0,200}\w)?", name):
        raise InputError(
            f"{name!r} cannot name a model. Use letters, digits, spaces, dots, dashes and "
            "underscores."
        )
