"""Importing and running users' classes, which may still have a training script's habits."""

import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.wording import suggest

_TRACKING_URI = "MLFLOW_TRACKING_URI"
_NO_TRACKING = "unused://trocar-logs-for-you"
"""MLflow raises an error on this scheme. Without any URI, it would create `./mlflow.db`."""
_MLFLOW_REMEDY = (
    "the pipeline calls MLflow itself, as with mlflow.log_metric or mlflow.start_run, which would "
    "make a stray run. Remove those calls: trocar logs the parameters, the metrics that step() "
    "returns, and the files that illustrate() writes."
)


def add_code(folders: Iterable[str]) -> None:
    """Let `module:Class` find the user's modules. They come last, so they hide no library."""
    sys.path += [folder for folder in folders if folder not in sys.path]


def import_named(name: str, built_in: Mapping[str, Any], kind: str) -> Any:
    """Return a class from the table `built_in`, or the one that `module:Class` names."""
    target = built_in.get(name, name)
    if not isinstance(target, str):
        return target
    if ":" not in target:
        raise InputError(
            f"unknown {kind} {name!r}: {suggest(name, built_in)} Name your own as module:Class."
        )
    module = target.partition(":")[0]
    try:
        with nullcontext() if module in sys.modules else as_script(module):
            return pkgutil.resolve_name(target)
    except SystemExit:
        raise InputError(
            f"cannot import the {kind} {name!r}: {module} exits as it is imported, as parse_args() "
            'does when it needs arguments. Move that code under `if __name__ == "__main__":`, and '
            "take the values from `Params`."
        ) from None
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the {kind} {name!r}: {error}. Put its module beside the space file "
            "or in the working folder, or install it."
        ) from error


@contextmanager
def as_script(name: str) -> Iterator[None]:
    """Run a block of the user's code with no command-line arguments, and no MLflow runs.

    So `parse_args()` gives its defaults. Raises `InputError` if the code starts an MLflow run that
    has nowhere to go, or leaves one open.
    """
    arguments, sys.argv = sys.argv, [name]
    uri, callers_run = os.environ.get(_TRACKING_URI), _active_run()
    if not (uri or callers_run):
        os.environ[_TRACKING_URI] = _NO_TRACKING
    given = os.environ.get(_TRACKING_URI)
    try:
        yield
    except Exception as error:
        if _NO_TRACKING in str(error):
            raise InputError(f"{name}: {_MLFLOW_REMEDY}") from None
        raise
    finally:
        sys.argv = arguments
        if left_open := bool(_active_run() and not callers_run):
            sys.modules["mlflow"].end_run("KILLED")
        if os.environ.get(_TRACKING_URI) != given and "mlflow" in sys.modules:
            # The code has called `set_tracking_uri`, which would send trocar's own calls elsewhere.
            sys.modules["mlflow"].set_tracking_uri(None)
        os.environ.pop(_TRACKING_URI, None)
        os.environ.update({} if uri is None else {_TRACKING_URI: uri})
    if left_open:
        raise InputError(f"{name}: {_MLFLOW_REMEDY}")


def users_tracking_uri() -> str | None:
    """`MLFLOW_TRACKING_URI` as the user set it, even while another thread is in `as_script`."""
    uri = os.environ.get(_TRACKING_URI)
    return None if uri == _NO_TRACKING else uri


def _active_run() -> Any:
    mlflow = sys.modules.get("mlflow")
    return mlflow.active_run() if mlflow else None


def read_metrics(returned: Any) -> tuple[dict[str, float], dict[str, str]]:
    """What `step` returned, as its numbers, and the type's name of each other value."""
    if not isinstance(returned, Mapping):
        raise InputError(
            f"step() returned {type(returned).__name__}. Return a dict from each metric's name to "
            "its value."
        )
    numbers, others = {}, {}
    for name, value in returned.items():
        try:
            # Arrays and tensors have `item`, which takes the number from one of a single element.
            numbers[str(name)] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            others[str(name)] = "None" if value is None else f"a {type(value).__name__}"
    return numbers, others
