"""Finding or creating an experiment that belongs to this account."""

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from trocar.tracking.server import Server, is_denied

MODELS_EXPERIMENT = "trocar/registered models"
"""Holds the files of registered models. No sweep can have this name."""
_DEFAULT_ID = "0"


def experiment_id(server: Server, client: MlflowClient, name: str) -> str:
    """The experiment of this name, which is created or restored if need be.

    If another account has taken the name, it is `NAME (ACCOUNT)`.
    """
    personal = f"{name} ({server.account or 'trocar'})"
    found = client.get_experiment_by_name(personal) or client.get_experiment_by_name(name)
    if found is None:
        return _create(server, client, name)
    # MLflow's own default experiment keeps its artifacts outside the home.
    if found.experiment_id != _DEFAULT_ID and _restore(server, client, found):
        return str(found.experiment_id)
    return _create(server, client, personal)


def _create(server: Server, client: MlflowClient, name: str) -> str:
    location = None if server.is_served else server.home.artifacts.as_uri()
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return str(client.create_experiment(name, location, tags))


def _restore(server: Server, client: MlflowClient, experiment: Experiment) -> bool:
    """Restore an experiment if it was deleted. Returns False if it is another account's.

    A server lets only the owner restore an experiment, and checks that before anything else. So
    a request to restore one that was not deleted shows who owns it, and changes nothing.
    """
    is_deleted = experiment.lifecycle_stage == "deleted"
    if is_deleted or server.is_served:
        try:
            client.restore_experiment(experiment.experiment_id)
        except MlflowException as error:
            if is_denied(error):
                return False
            if is_deleted or error.get_http_status_code() >= 500:
                raise
    return True
