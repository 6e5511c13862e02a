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
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

ADDRESS, METRICS, STORE = "TROCAR_TRIAL_SOCKET", "TROCAR_TRIAL_METRICS", "TROCAR_TRIAL_MLFLOW"
"""The variables with where to send metrics, which logged ones to send, and the trial's MLflow."""

_logged: set[str] = set()
_undo = ExitStack()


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


def _wanted() -> Any:
    return json.loads(os.environ.get(METRICS, "[]"))


def _send_logged(library: str, values: dict[str, Any]) -> None:
    """Send the sweep's metrics. Of any other, only the name is sent, for the error on a typo."""
    wanted = _wanted()
    numbers = {name: _number(value) for name, value in values.items() if name in wanted}
    if numbers or not _logged.issuperset(values):
        _logged.update(values)
        send(source=library, values=numbers, names=list(values))


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


def _replace(owner: Any, name: str, new: Any) -> None:
    _undo.callback(setattr, owner, name, getattr(owner, name, None))
    setattr(owner, name, new)


def _watch(owner: type, method: str, library: str, read: Callable[..., dict[str, Any]]) -> None:
    """After each call of a method, send what `read` makes of the same arguments."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def watched(self: Any, *arguments: Any, **options: Any) -> Any:
        result = original(self, *arguments, **options)
        _send_logged(library, read(*arguments, **options))
        return result

    _replace(owner, method, watched)


def _patch_tensorboard(module: Any) -> None:
    """An event file would come too late to stop a trial, as it is written every two minutes."""

    def one(tag: str, scalar_value: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {tag: scalar_value}

    def several(main_tag: str, tag_scalar_dict: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()}

    _watch(module.SummaryWriter, "add_scalar", "TensorBoard", one)
    _watch(module.SummaryWriter, "add_scalars", "TensorBoard", several)


def _patch_mlflow(mlflow: Any) -> None:
    """What the script logs or registers goes to its trial's store, whichever MLflow it names."""
    store, seen = os.environ[STORE], set()

    def redirect(registry: Any) -> None:
        get_store = registry.get_store
        _replace(registry, "get_store", lambda self, *_, **__: get_store(self, store))

    def experiment(self: Any, number: Any = "0", name: str = "Default") -> Any:
        """Any that the script asks for exists, and keeps its artifacts where the store is now."""
        Path(self.root_directory, str(number)).mkdir(exist_ok=True)
        return mlflow.entities.Experiment(str(number), name, f"{store}/{number}", "active")

    def at_once(self: Any, *arguments: Any, **options: Any) -> Any:
        """What waited in a queue would be lost when the trial is stopped."""
        self.log_batch(*arguments, **options)
        return mlflow.utils.async_logging.run_operations.RunOperations([])

    def several(run_id: str, metrics: Any = (), *_: Any, **__: Any) -> dict[str, Any]:
        """MLflow logs a metric again for each model of the same step, which is no new epoch."""
        values = {}
        for metric in metrics:
            point = metric.key, metric.step, metric.timestamp
            if not (getattr(metric, "model_id", None) and point in seen):
                values[metric.key] = metric.value
            if metric.key in _wanted():
                seen.add(point)
        return values

    redirect(mlflow.tracking._tracking_service.registry.TrackingStoreRegistry)  # noqa: SLF001
    redirect(mlflow.tracking._model_registry.registry.ModelRegistryStoreRegistry)  # noqa: SLF001
    for module in (mlflow, mlflow.tracking):
        _replace(module, "set_tracking_uri", lambda uri: None)
        _replace(module, "set_registry_uri", lambda uri: None)
    files = importlib.import_module("mlflow.store.tracking.file_store").FileStore
    _replace(files, "get_experiment", lambda self, experiment_id: experiment(self, experiment_id))
    _replace(files, "get_experiment_by_name", lambda self, name: experiment(self, name=name))
    _replace(files, "create_experiment", lambda *_, **__: "0")
    _replace(files, "log_batch_async", at_once)
    _watch(files, "log_metric", "MLflow", lambda run_id, metric: several(run_id, [metric]))
    _watch(files, "log_batch", "MLflow", several)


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


def install() -> ExitStack:
    """Returns what undoes it when closed."""
    sys.meta_path.insert(0, finder := _PatchingFinder())
    _undo.callback(sys.meta_path.remove, finder)
    for name in _PATCHES.keys() & sys.modules.keys():
        _PATCHES[name](sys.modules[name])
    return _undo


if __name__ == "sitecustomize":
    if ADDRESS in os.environ:
        install()
    # This module hides any other of its name, such as Debian's, which has to run too.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    _this = sys.modules.pop(__name__)
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, _this)
