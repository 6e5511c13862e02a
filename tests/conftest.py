import json
import os
from pathlib import Path

import pytest

from trocar_trainables.runtime.collector import collect_less_often

collect_less_often()
# Some tests import ONNX Runtime before trocar, which is what turns its telemetry off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Otherwise a Python that a test starts can crash without a word.
os.environ["PYTHONFAULTHANDLER"] = "1"


@pytest.fixture(scope="session")
def reference():
    """The folder of real data and benchmarks, whose licences keep them out of the repository."""
    if not os.environ.get("TROCAR_REFERENCE"):
        pytest.skip("set TROCAR_REFERENCE to the folder that holds data/")
    return Path(os.environ["TROCAR_REFERENCE"]).resolve()


@pytest.fixture(scope="session")
def golden():
    """Read a file of tests/golden by its name without the extension."""
    return lambda name: json.loads((Path(__file__).parent / f"golden/{name}.json").read_text())


@pytest.fixture(scope="session")
def _s3_server():
    from tests.buckets import s3_server

    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_s3_server, monkeypatch, tmp_path):
    """A well-behaved S3 server that this process and its children reach, with an empty cache."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (_s3_server.variables | {"XDG_CACHE_HOME": tmp_path / "cache"}).items():
        monkeypatch.setenv(name, str(value))
    _s3_server.relay.requests.clear()
    yield _s3_server
    _s3_server.relay.fault = lambda method, path: None
