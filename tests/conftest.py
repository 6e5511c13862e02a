import json
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of golden outputs and real data, which is not part of the repository."""
    if not os.environ.get("TROCAR_REFERENCE"):
        pytest.skip("set TROCAR_REFERENCE to the folder that holds golden/ and data/")
    return Path(os.environ["TROCAR_REFERENCE"]).resolve()


@pytest.fixture(scope="session")
def golden(reference):
    """Read a golden file by its name without the extension."""
    return lambda name: json.loads((reference / "golden" / f"{name}.json").read_text())
