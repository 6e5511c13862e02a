import pytest

from tests.trainables.segmentation.data.studies import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "study")


@pytest.fixture
def said(capsys):
    """What has been printed since the last call, as one line."""
    return lambda: " ".join("".join(capsys.readouterr()).split())
