import shutil

import pytest

from tests.harness import Lab
from trocar.execution.ray.connection import connect
from trocar.storage.home import Home
from trocar.tracking.server import Server


@pytest.fixture(scope="session", autouse=True)
def _no_outside_services():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS", "TROCAR_HOME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def new_lab(tmp_path_factory):
    """Labs whose MLflow database is a copy, since creating its tables takes seconds."""
    template = Home.at(tmp_path_factory.mktemp("template"))
    Server(template).checked_client()

    def make():
        lab = Lab(tmp_path_factory.mktemp("lab"))
        lab.home.mkdir()
        shutil.copy(template.database, lab.home)
        return lab

    return make


@pytest.fixture
def lab(new_lab):
    made = new_lab()
    yield made
    made.close()


@pytest.fixture(scope="module")
def shared_ray():
    """One private cluster for a module's sweeps, which join it as a user's program would."""
    with connect():
        yield
