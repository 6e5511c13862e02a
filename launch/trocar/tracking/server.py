"""Reaching MLflow, without its requests to the outside."""

import logging
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from trocar.home import Home
from trocar_trainables import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SETTINGS = {
    # MLflow's own retries take minutes, and may create a run twice. The mirror does its own.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def redact(text: str) -> str:
    """Text without the user name and password of any URI in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@dataclass(frozen=True)
class Server:
    """`MLFLOW_TRACKING_URI`, or else the home's own database."""

    home: Home

    @property
    def is_own(self) -> bool:
        return not os.environ.get("MLFLOW_TRACKING_URI")

    @property
    def uri(self) -> str:
        own = f"sqlite:///{quote(str(self.home.root / 'mlflow.db'))}"
        return os.environ.get("MLFLOW_TRACKING_URI") or own

    @property
    def name(self) -> str:
        return redact(self.uri)

    def client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        for name, value in _SETTINGS.items():
            os.environ.setdefault(name, value)
        for logger in ("alembic", "mlflow"):
            logging.getLogger(logger).setLevel(logging.ERROR)
        # The first client creates the tables, which two processes must not do at once.
        self.home.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.home.root / "mlflow.lock"):
            return MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)

    def checked_client(self) -> "MlflowClient":
        """A client that has had an answer, or an error that says why not."""
        try:
            client = self.client()
            client.search_experiments(max_results=1)
        except Exception as error:
            raise InputError(f"cannot use MLflow at {self.name}: {explain(error)}") from None
        return client

    def experiment(self, client: "MlflowClient", name: str) -> str:
        found = client.get_experiment_by_name(name)
        if found is None:
            # A server has an artifact store of its own; a bare database does not.
            served = self.uri.startswith(("http", "databricks"))
            location = None if served else (self.home.root / "artifacts").as_uri()
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return str(client.create_experiment(name, location, tags))
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)


def explain(error: Exception) -> str:
    text = redact(str(error))
    for sign, cause in (
        (
            "Invalid Host header",
            "the server does not know this host name; see its --allowed-hosts.",
        ),
        ("error code 401", "it wants MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."),
        ("Connection refused", "nothing listens there. Start it, or correct MLFLOW_TRACKING_URI."),
        ("NameResolutionError", "the host name is unknown. Correct MLFLOW_TRACKING_URI."),
        ("timeout", "it does not answer."),
    ):
        if sign in text:
            return cause
    return " ".join(text.split())[:300]
