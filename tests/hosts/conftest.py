import pytest

from tests.hosts.rig import rig


@pytest.fixture
def hosts(tmp_path):
    """A rig whose hosts share `tmp_path`."""
    with rig(tmp_path) as made:
        yield made


@pytest.fixture
def bucket(hosts):
    """Every command that the test runs on a host has its address and keys."""
    made = hosts.bucket()
    hosts.environment |= made.variables
    return made
