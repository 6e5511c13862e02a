import json
import os
from pathlib import Path

import pytest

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
