"""Mistakes get a specific error before anything trains."""

import pytest

from tests.cluster.mlflow_stack import LOGIN_VARIABLES
from tests.programs import free_ports, namespaces

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def nothing_trains(sweep):
    yield
    assert not sweep.steps()


def test_a_trial_that_no_single_node_can_hold(sweep):
    output = sweep.run("sweep", "space.yaml", "resources.gpus=3", code=2)
    assert "3 GPU, which no node has" in output
    assert "2 CPU and 1 GPU, 4 CPU and 2 GPU" in output


@pytest.mark.parametrize("token", ["not-the-token", None])
@pytest.mark.parametrize("command", ["sweep", "submit"])
def test_a_wrong_or_missing_token(cluster, sweep, command, token):
    address = cluster.url if command == "submit" else cluster.address
    output = sweep.run(command, "space.yaml", code=2, RAY_ADDRESS=address, RAY_AUTH_TOKEN=token)
    assert "Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH" in output.splitlines()[-1]
    assert "not-the-token" not in output


@pytest.mark.parametrize(
    ("command", "address", "message"),
    [
        ("sweep", "127.0.0.1:{closed}", "no Ray cluster answers at"),
        ("sweep", "127.0.0.1:{cluster.dashboard_port}", "HOST:6379"),
        ("submit", "http://me:hunter2@127.0.0.1:{closed}", "no Ray cluster answers at"),
        ("submit", "http://{cluster.address}", "http://HOST:8265"),
    ],
)
def test_a_wrong_address(cluster, sweep, command, address, message):
    address = address.format(cluster=cluster, closed=free_ports(1)[0])
    output = sweep.run(command, "space.yaml", code=2, RAY_ADDRESS=address)
    assert message in output
    assert len(output.splitlines()) == 1
    assert "hunter2" not in output


def test_a_wrong_mlflow_password(sweep, mlflow):
    login = LOGIN_VARIABLES | {"MLFLOW_TRACKING_PASSWORD": "hunter2"}
    output = sweep.run("sweep", "space.yaml", code=2, MLFLOW_TRACKING_URI=mlflow.uri, **login)
    assert "MLFLOW_TRACKING_PASSWORD" in output
    assert "hunter2" not in output


def test_a_password_is_never_sent_with_a_job(cluster, sweep):
    uri = "http://me:hunter2@127.0.0.1:1"
    submit = ["submit", "space.yaml", "--address", cluster.url]
    output = sweep.run(*submit, code=2, MLFLOW_TRACKING_URI=uri)
    assert "holds a password" in output
    assert "hunter2" not in output + str(cluster.ask("/api/jobs/"))


def test_an_unknown_job(cluster, sweep):
    output = sweep.run("stop", "nothing", "--address", cluster.url, code=2)
    assert "no job or submitted sweep 'nothing'" in output


def test_a_node_whose_locks_are_its_own(cluster, sweep):
    """An overlay shows the same files with other locks, as NFS does with `nolock`."""
    sweep.home = sweep.folder / "shared/home"
    for name in ("shared", "upper", "work"):
        (sweep.folder / name).mkdir()
    layers = "lowerdir=$0/shared,upperdir=$0/upper,workdir=$0/work"
    mount = f'mount -t overlay none -o "{layers}" "$0/shared" && exec "$@"'
    with cluster.visitor("3", [*namespaces("--mount"), "sh", "-c", mount, sweep.folder]):
        output = sweep.run("sweep", "space.yaml", code=2)
    assert output.count("can take a file lock that the driver holds") == 1
