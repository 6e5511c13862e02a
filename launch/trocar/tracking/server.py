"""Which MLflow a home uses, a client for it, and its errors in plain words."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from trocar.storage.home import Home
from trocar.text import redact, redact_uri
from trocar.tracking import database, internals
from trocar.tracking.artifacts import Artifacts, artifacts_uri
from trocar.tracking.database import own_name, sqlite_path, sqlite_uri
from trocar_trainables import InputError
from trocar_trainables.environment import environment
from trocar_trainables.user_code.imports import users_tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

_DAMAGED = (
    "its database is damaged. Restore a backup, or move the file away: the runs are then rebuilt, "
    "and models have to be promoted again."
)

_DEFAULT_EXPERIMENT = "0"

_SETTINGS = {
    # MLflow's own retries take minutes, and may create a run twice. The mirror does its own.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    internals.TIMEOUT_VARIABLE: str(internals.USUAL_TIMEOUT),
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class Server:
    """The MLflow that a home uses: `MLFLOW_TRACKING_URI`, or else the home's own database."""

    home: Home
    _given: str | None = field(default_factory=users_tracking_uri, repr=False)
    """Read once, since importing a user's code changes the variable while the mirror runs."""

    def __post_init__(self) -> None:
        registry = os.environ.get("MLFLOW_REGISTRY_URI")
        for name, uri in (("MLFLOW_TRACKING_URI", self._given), ("MLFLOW_REGISTRY_URI", registry)):
            if uri and uri.strip().lower().startswith("databricks"):
                raise InputError(
                    f"{name} is a databricks URI, and trocar does not work with Databricks. "
                    "Unset it, or give an MLflow server as http(s)://HOST."
                )

    @property
    def is_chosen(self) -> bool:
        return bool(self._given)

    @property
    def is_own(self) -> bool:
        """Whether it is the home's own database."""
        if not self._given or self._given == own_name(self.home):
            return True
        path = sqlite_path(self._given)
        return path is not None and path.resolve() == self.home.database.resolve()

    @property
    def is_in_bucket(self) -> bool:
        """Whether its database is. A change to that counts only within `changing`."""
        return self.home.is_remote and self.is_own

    @property
    def uri(self) -> str:
        return self._given if self._given and not self.is_own else sqlite_uri(self.home.database)

    @property
    def name(self) -> str:
        """The URI without its credentials, to show and to store."""
        return own_name(self.home) if self.is_in_bucket else redact_uri(self.uri)

    @property
    def is_served(self) -> bool:
        """Whether it is a server with an artifact store of its own, and not a bare database."""
        return self.uri.startswith("http")

    @property
    def _account(self) -> str | None:
        if not self.is_served:
            return None
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or urlsplit(self.uri).username

    def client(self) -> "MlflowClient":
        """A client. The home's own database is first created, migrated or relocated if need be."""
        from mlflow import MlflowClient

        from trocar.tracking import bucket_files

        bucket_files.register()
        for name, value in _SETTINGS.items():
            os.environ.setdefault(name, value)
        for logger in ("alembic", "mlflow"):
            logging.getLogger(logger).setLevel(logging.ERROR)
        # This module logs a database's errors with their tracebacks, and then raises them.
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
        with self._opening():
            if self.is_own:
                database.prepare(self.home)
            return MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)

    def _opening(self) -> AbstractContextManager[None]:
        if self.is_served and self.home.is_remote:
            return nullcontext()
        self.home.create()
        # The first client creates the tables, which two processes must not do at once.
        return self.home.generations.current() if self.is_in_bucket else self.home.lock("mlflow")

    @contextmanager
    def changing(self, lock: Literal["protection", "registry"] | None = None) -> Iterator[None]:
        """Change this MLflow, under one of the home's locks. A bucket gets all at the block's end.

        Raises `RunError` if the bucket has another's change by then, since the lock had expired.
        """
        if self.is_in_bucket:
            with self.home.generations.changing():
                self.client()
                yield
        else:
            with self.home.lock(lock) if lock else nullcontext():
                yield

    def as_default(self) -> AbstractContextManager[None]:
        """Make this MLflow the default for a while, since model URIs are resolved only there."""
        return environment({"MLFLOW_TRACKING_URI": self.uri}) if self.is_own else nullcontext()

    @contextmanager
    def required(self) -> Iterator[None]:
        """Raise `InputError`, with the cause, if this MLflow cannot be used in the block."""
        try:
            yield
        except Exception as error:
            raise InputError(f"cannot use MLflow at {self.name}: {explain(error)}") from None

    def checked_client(self) -> "MlflowClient":
        """A client that MLflow has answered."""
        with self.required():
            client = self.client()
            client.search_experiments(max_results=1)
        return client

    def artifacts(self, uri: str) -> Artifacts:
        return Artifacts(uri, self.uri)

    def experiment_id(self, client: "MlflowClient", name: str) -> str:
        """The experiment of this name, which is created or restored if need be.

        If another account has taken the name, it is `NAME (ACCOUNT)`.
        """
        personal = f"{name} ({self._account or 'trocar'})"
        found = client.get_experiment_by_name(personal) or client.get_experiment_by_name(name)
        # MLflow's own default experiment keeps its artifacts outside the home.
        if found and found.experiment_id != _DEFAULT_EXPERIMENT and self._restore(client, found):
            return str(found.experiment_id)
        location = None if self.is_served else artifacts_uri(self.home)
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return str(client.create_experiment(personal if found else name, location, tags))

    def _restore(self, client: "MlflowClient", experiment: "Experiment") -> bool:
        """Restore an experiment if it was deleted. Returns False if it is another account's.

        A server lets only the owner restore an experiment, and checks that before anything else. So
        a request to restore one that was not deleted shows who owns it, and changes nothing.
        """
        from mlflow.exceptions import MlflowException

        is_deleted = experiment.lifecycle_stage == "deleted"
        if is_deleted or self.is_served:
            try:
                client.restore_experiment(experiment.experiment_id)
            except MlflowException as error:
                if is_denied(error):
                    return False
                if is_deleted or error.get_http_status_code() >= 500:
                    raise
        return True


def all_pages(search: Callable[..., Any], *terms: Any, **options: Any) -> Iterator[Any]:
    """The results of one of MLflow's searches, from all of its pages."""
    page = search(*terms, **options)
    yield from page
    while page.token:
        page = search(*terms, **options, page_token=page.token)
        yield from page


def live_run(client: "MlflowClient", run_id: str | None) -> "Run | None":
    """The run with this id, or None if it has been deleted."""
    try:
        run = client.get_run(run_id) if run_id else None
    except Exception as error:
        if is_missing(error):
            return None
        raise
    return run if run and run.info.lifecycle_stage == "active" else None


def is_denied(error: Exception) -> bool:
    return "Permission denied" in str(error) and type(error) is not PermissionError


def is_missing(error: Exception) -> bool:
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


def is_unavailable(error: Exception) -> bool:
    """Whether the database could not be written, for instance because it is full or locked."""
    return getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE"


def explain(error: Exception) -> str:
    """The cause of one of MLflow's errors in one line, with the remedy where that is known."""
    if is_denied(error):
        return "this account may not change what another made. Ask its owner to share it."
    text = redact(str(error))
    for sign, cause in (
        (
            "Invalid Host header",
            "the server does not know this host name; see its --allowed-hosts.",
        ),
        ("error code 401", "it wants MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."),
        ("413 Client Error", "it is larger than the server, or a proxy in front of it, accepts."),
        ("Connection refused", "nothing listens there. Start it, or correct MLFLOW_TRACKING_URI."),
        ("NameResolutionError", "the host name is unknown. Correct MLFLOW_TRACKING_URI."),
        ("disk is full", "the disk that holds its database is full."),
        ("is not a database", _DAMAGED),
        ("disk image is malformed", _DAMAGED),
        ("timeout", "it does not answer."),
    ):
        if sign in text:
            return cause
    return " ".join(text.split())[:300]
