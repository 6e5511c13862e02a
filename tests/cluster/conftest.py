import pytest

from tests.cluster.mlflow_stack import LOGIN_VARIABLES, mlflow_stack
from tests.cluster.ray_cluster import ray_cluster
from tests.cluster.sweeps import Sweep


@pytest.fixture(scope="package")
def mlflow():
    with mlflow_stack() as stack:
        yield stack


@pytest.fixture(scope="package")
def cluster():
    """A head that knows MLflow's login, a node with GPUs 0 and 1, and a node with GPU 2."""
    with ray_cluster(LOGIN_VARIABLES) as cluster, cluster.worker("01"), cluster.worker("2"):
        yield cluster


@pytest.fixture(scope="package")
def home(tmp_path_factory):
    """One for all tests, since making its MLflow database takes seconds."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def sweep(cluster, home, tmp_path):
    variables = cluster.environment | {"RAY_ADDRESS": cluster.address}
    return Sweep(tmp_path.name, tmp_path, home, variables)
