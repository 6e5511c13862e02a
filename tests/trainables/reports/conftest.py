import shutil

import pytest

from tests.trainables.reports.tiny import DATA
from trocar_trainables.reports.data.synthetic import draw_dataset


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Shared by the tests that do not count what is in it."""
    return tmp_path_factory.mktemp("reports-cache")


@pytest.fixture
def folder_data(cache, tmp_path):
    """A copy of the synthetic frames that a test may damage."""
    drawn = draw_dataset(DATA.synthetic_frames, cache, lambda: None)
    return drawn.model_copy(update={"root": shutil.copytree(drawn.root, tmp_path / "my données")})
