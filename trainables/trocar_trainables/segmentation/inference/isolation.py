"""Trying an export in a process that can import neither trocar nor the user's modules."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_TROCAR = ("trocar", "trocar_spaces", "trocar_trainables")
_PROGRAM = """
import json, pathlib, runpy, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import numpy as np
expected = np.array(json.loads(pathlib.Path("model.json").read_bytes())["probe"])
try:
    probe = runpy.run_path("predictor.py")["Predictor"](pathlib.Path.cwd()).probe()
except ModuleNotFoundError as error:
    sys.exit(f"it imports {error.name}, which an export cannot hold")
except Exception as error:
    sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
if not np.allclose(probe, expected, rtol=0, atol=1e-3 * np.abs(expected).max(initial=1e-3)):
    sys.exit("rebuilt from its code and weights, it gives other outputs")
"""


def fault_in_isolation(export: Path, hidden: Iterable[str]) -> str | None:
    """Why the export does not give its probe's values without the packages in `hidden`."""
    libraries = (path for path in sys.path if Path(path).name in ("site-packages", "dist-packages"))
    ended = subprocess.run(
        [sys.executable, "-B", "-P", "-c", _PROGRAM, *_TROCAR, *hidden],
        cwd=export,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(libraries)},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if not ended.returncode:
        return None
    return ended.stderr.strip().rpartition("\n")[2] or f"exit code {ended.returncode}"
