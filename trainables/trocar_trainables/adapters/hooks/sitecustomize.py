"""The script's side of a trial: it sends metrics to trocar, and redirects MLflow.

Python imports a module of this name as it starts. A command may use any Python from 3.8 on, without
trocar, so this imports only the standard library.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

ADDRESS, METRICS, STORE = "TROCAR_TRIAL_SOCKET", "TROCAR_TRIAL_METRICS", "TROCAR_TRIAL_MLFLOW"
"""The variables with where to send metrics, which logged ones to send, and the trial's MLflow."""

_logged: set[str] = set()


def is_reporting() -> bool:
    """Whether this is a trial's process and, in distributed training, the first."""
    # Lightning's own launchers set only the local rank.
    return ADDRESS in os.environ and os.getenv("RANK", os.getenv("LOCAL_RANK", "0")) == "0"


def send(**message: Any) -> None:
    """Send one message, and wait until the script may go on. If it may not, it is ended here."""
    if is_reporting():
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(os.environ[ADDRESS])
            link.sendall(json.dumps(message).encode())
            link.shutdown(socket.SHUT_WR)
            if link.recv(1):
                # SIGTERM follows. Lightning's handler only notes it down, and would train on.
                signal.pause()
                os._exit(1)


def _send_logged(library: str, values: dict[str, Any]) -> None:
    """Send the sweep's metrics. Of any other, only the name is sent, for the error on a typo."""
    wanted = json.loads(os.environ[METRICS])
    numbers = {name: _number(value) for name, value in values.items() if name in wanted}
    if numbers or not _logged.issuperset(values):
        _logged.update(values)
        send(source=library, values=numbers, names=list(values))


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


def _watch(owner: type, method: str, library: str, read: Callable[..., dict[str, Any]]) -> None:
    """After each call of a method, send what `read` makes of the same arguments."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def watched(self: Any, *arguments: Any, **options: Any) -> Any:
        result = original(self, *arguments, **options)
        _send_logged(library, read(*arguments, **options))
        return result

    setattr(owner, method, watched)


def _patch_tensorboard(module: Any) -> None:
    """An event file would come too late to stop a trial, as it is written every two minutes."""

    def one(tag: str, scalar_value: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {tag: scalar_value}

    def several(main_tag: str, tag_scalar_dict: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()}

    _watch(module.SummaryWriter, "add_scalar", "TensorBoard", one)
    _watch(module.SummaryWriter, "add_scalars", "TensorBoard", several)


def _patch_mlflow(mlflow: Any) -> None:
    """All that the script logs goes to its trial's own store, whichever MLflow it names."""
    store, client = os.environ[STORE], mlflow.tracking.MlflowClient
    construct = client.__init__

    def redirected(self: Any, tracking_uri: Any = None, *arguments: Any, **options: Any) -> None:
        construct(self, store, *arguments, **options)

    def one(run_id: str, key: str, value: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {key: value}

    def several(run_id: str, metrics: Any = (), *_: Any, **__: Any) -> dict[str, Any]:
        return {metric.key: metric.value for metric in metrics}

    mlflow.set_tracking_uri(store)
    mlflow.set_tracking_uri = mlflow.tracking.set_tracking_uri = lambda uri: None
    client.__init__ = redirected
    _watch(client, "log_metric", "MLflow", one)
    _watch(client, "log_batch", "MLflow", several)


_PATCHES = {
    "mlflow": _patch_mlflow,
    "tensorboardX.writer": _patch_tensorboard,
    "torch.utils.tensorboard.writer": _patch_tensorboard,
}


class _PatchingFinder:
    """Patches a library once the script imports it, so that no other script pays for it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            _PATCHES[name](module)

        spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _PatchingFinder())
    for name in _PATCHES.keys() & sys.modules.keys():
        _PATCHES[name](sys.modules[name])


if __name__ == "sitecustomize":
    if ADDRESS in os.environ:
        install()
    # This module hides any other of its name, such as Debian's, which has to run too.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    _this = sys.modules.pop(__name__)
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, _this)
