"""A script's environment. A variable that is empty here is unset there."""

import json
import os
import re
import socket
from pathlib import Path

from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.adapters.script import Script


def hook_variables(script: Script) -> dict[str, str]:
    """What makes a Python import the hooks, and pass on its metrics at once."""
    wanted = [name for name in script.metrics if name not in script.patterns]
    folders = [str(Path(hooks.__file__).parent), os.environ.get("PYTHONPATH")]
    return {
        hooks.METRICS: json.dumps(wanted if script.reads_logs else []),
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "PYTHONUNBUFFERED": "1",
    }


def gpu_variables(device: str) -> tuple[dict[str, str], int, int]:
    """The variables that torchrun needs, the number of the trial's GPUs, and a free port."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "") if device != "cpu" else "-1"
    gpus = len(visible.split(",")) if device != "cpu" else 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {
        "CUDA_VISIBLE_DEVICES": visible,
        "RANK": "",
        "LOCAL_RANK": "",
        "MASTER_PORT": str(port),
        # torchrun takes its options' defaults from these.
        "PET_MASTER_PORT": str(port),
        "PET_NPROC_PER_NODE": str(gpus or 1),
    }
    return variables, gpus, port


def mlflow_variables(store: Path) -> dict[str, str]:
    """What makes MLflow log into a folder, which unlike a database takes no time to set up."""
    uris = (hooks.STORE, "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_TRACE_STORE_URI")
    return dict.fromkeys(uris, store.as_uri()) | {
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_EXPERIMENT_ID": "",
        "MLFLOW_EXPERIMENT_NAME": "",
        "MLFLOW_RUN_ID": "",
        "MLFLOW_WORKSPACE": "",
    }


def relocate_mlflow(store: Path) -> None:
    """Point the absolute paths in such a folder at itself, since it may have been elsewhere."""
    for file in store.rglob("meta.yaml"):
        before, here = file.read_bytes(), store.as_uri().encode()
        if (after := re.sub(rb"file://\S*/mlflow(?=/)", here, before)) != before:
            file.write_bytes(after)
