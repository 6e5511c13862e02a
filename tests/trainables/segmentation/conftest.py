import pytest

from tests.trainables.segmentation.scenes import context_of, write_scenes


@pytest.fixture
def root(tmp_path):
    """Scenes that a test may change."""
    return write_scenes(tmp_path / "data")


@pytest.fixture(scope="session")
def context(tmp_path_factory):
    return context_of(write_scenes(tmp_path_factory.mktemp("scenes") / "data"))
