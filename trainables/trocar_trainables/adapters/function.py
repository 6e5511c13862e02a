"""A function as a script: reading its signature, and calling it in its trial's process."""

import inspect
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from trocar_trainables.adapters.epochs import CALLED, RETURNED
from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.adapters.script import SUPPLIED, Script
from trocar_trainables.adapters.variables import mlflow_variables
from trocar_trainables.environment import environment
from trocar_trainables.errors import InputError
from trocar_trainables.training.seeds import seed_everything
from trocar_trainables.user_code.imports import add_code, import_named, read_metrics
from trocar_trainables.user_code.pickling import OFFERED, Pickled
from trocar_trainables.user_code.sources import libraries_of, own_modules

_TYPES = {"int": int, "dict": dict, "Path": Path, "pathlib.Path": Path}
"""The annotations that are heeded, by name. Python checks none, so others are often loose."""


def log(metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
    """Report an epoch's metrics from a command or a function. Outside a sweep, it does nothing.

    If the script keeps a checkpoint, save that first. The trial may be stopped within this call.

    Args:
        metrics: Numbers by name, for names such as `val/loss`.
        **named: Further numbers.
    """
    log_epoch({**(metrics or {}), **named})


def log_epoch(metrics: Mapping[str, Any], is_ending: bool = False) -> None:
    """As `log`. A trainer that `is_ending` is not paused, since it would train on once resumed."""
    if hooks.is_reporting():
        hooks.send(source=CALLED, values=read_metrics(metrics)[0], is_ending=is_ending)


@dataclass(frozen=True, eq=False)
class Function(Script):
    title = "the function"
    reads_logs = False

    name: str
    """As `module:function`."""
    code: Sequence[str]
    pickled: Pickled | None
    """Set if the function itself was given, in place of its name."""
    arguments: Mapping[str, tuple[Any, Any]]
    """The type and the default of each, by name. `...` stands for no default."""
    takes_any: bool
    is_generator: bool
    own_epochs: int | None
    """Its length, if the signature tells: the default of `epochs`, or 1 if it only returns."""

    @staticmethod
    def read(name: str, code: Sequence[str], given: Collection[str], **common: Any) -> "Function":
        """`given` names the space's parameters, which hide those of `SUPPLIED`."""
        function, pickled = OFFERED.get(name) or (_import(name, code), None)
        if inspect.isclass(function) or not callable(function):
            raise InputError(f"metrics: {name} is no function. A class has its own `metrics`.")
        every = inspect.signature(function).parameters.values()
        named = {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        taken = {*given, *(function.keywords if isinstance(function, partial) else ())}
        uses = frozenset(key for key in named.keys() - taken if _is_supplied(named[key]))
        bodies = inspect.unwrap(function), type(function).__call__
        is_generator = any(map(inspect.isgeneratorfunction, bodies))
        only_returns = not (is_generator or "epochs" in named or "checkpoint" in uses)
        epochs = named["epochs"].default if "epochs" in uses else 1 if only_returns else None
        return Function(
            **common,
            uses=uses,
            name=name,
            code=[*code, *(_import_path(pickled) if pickled else ())],
            pickled=pickled,
            arguments={key: _argument(each) for key, each in named.items() if key not in uses},
            takes_any=any(each.kind is each.VAR_KEYWORD for each in every),
            is_generator=is_generator,
            own_epochs=epochs if type(epochs) is int else None,
        )

    def ends_by_itself(self, epochs: int) -> bool:
        return "epochs" in self.uses or (epochs == 1 and not self.is_generator)

    def _modules(self) -> frozenset[str]:
        return self.pickled.modules if self.pickled else frozenset([self.name.partition(":")[0]])

    def fetch(self) -> None:
        if self.pickled:
            self.pickled.place.fetch(self.pickled.key)

    def libraries(self) -> list[str]:
        return [*super().libraries(), *libraries_of(self._modules(), self.files().values())]

    def files(self) -> dict[str, Path]:
        add_code(self.code)
        return own_modules(self._modules(), [self.name.partition(":")[0].partition(".")[0]])

    def params_model(self) -> type[BaseModel]:
        # Under an alias, an argument may have any name, even one of pydantic's own.
        fields: dict[str, Any] = {
            f"argument_{number}": (kind, Field(default, alias=name))
            if default is ... or _is_plain(default)
            else (kind, Field(None, alias=name, exclude_if=lambda value: value is None))
            for number, (name, (kind, default)) in enumerate(self.arguments.items())
        }
        config = ConfigDict(extra="allow") if self.takes_any else ConfigDict()
        return create_model("Params", __config__=config, **fields)

    def run(self, params: dict[str, Any], supplied: dict[str, Any], scratch: Path) -> None:
        from trocar_trainables.runtime.processes import run_as_program  # It needs psutil.

        hooks.install()
        add_code(self.code)
        function = self.pickled.load() if self.pickled else pkgutil.resolve_name(self.name)
        paths = (name for name, (kind, _) in self.arguments.items() if kind == Path | None)
        params = params | {name: Path(params[name]) for name in paths if params.get(name)}
        seed_everything(supplied["seed"], "epoch", supplied["epochs_done"] + 1)
        arguments = {name: supplied[name] for name in self.uses} | params
        run_as_program(partial(_call, partial(function, **arguments), supplied["objective"]))


def _call(function: Callable[[], Any], objective: str) -> None:
    """Send what it yields, and then what it returns."""
    try:
        returned = function()
        for each in returned if isinstance(returned, Iterator) else ():
            hooks.send(source=RETURNED, values=_numbers(each, objective))
    except SystemExit as error:
        if error.code:
            raise RuntimeError(f"the function called sys.exit({error.code!r})") from error
        returned = None
    if returned is None or isinstance(returned, Iterator):
        hooks.send(source=CALLED, values={}, is_last=True)
    else:
        hooks.send(source=RETURNED, values=_numbers(returned, objective), is_last=True)


def _import(name: str, code: Sequence[str]) -> Any:
    """Import it to read its signature. What its module logs to MLflow meanwhile is dropped."""
    add_code(code)
    with ExitStack() as stack:
        # Not once it is imported, when the mirror's thread may be using MLflow.
        if name.partition(":")[0] not in sys.modules:
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(environment(mlflow_variables(Path(scratch, "m"))))
            stack.enter_context(hooks.install())
        return import_named(name, {}, "function")


def _import_path(pickled: Pickled) -> Iterator[str]:
    """Where this process has found the modules, even one that was loaded by its file's name."""
    yield from (str(Path(entry).absolute()) for entry in sys.path)
    for name in sorted(pickled.modules):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if file.stem == name:
            yield str(file.parent)


def _is_supplied(argument: inspect.Parameter) -> bool:
    """With a default such as "bert-base-uncased", `checkpoint` means something else."""
    is_unset = argument.default is argument.empty or argument.default is None
    return argument.name in ("epochs", "seed") or (argument.name in SUPPLIED and is_unset)


def _argument(argument: inspect.Parameter) -> tuple[Any, Any]:
    kind = _TYPES.get(str(getattr(argument.annotation, "__name__", argument.annotation)))
    default = ... if argument.default is argument.empty else argument.default
    # Any other default, such as a class of the user's, would have to be imported with the leg.
    return kind | None if kind else Any, default if default is ... or _is_plain(default) else ()


def _is_plain(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _numbers(returned: Any, objective: str) -> dict[str, float]:
    numbers, others = read_metrics(
        returned if isinstance(returned, Mapping) else {objective: returned}
    )
    if objective in others:
        raise InputError(
            f"the function gave {others[objective]} as {objective!r}. Give a number, or a mapping "
            "from each metric's name to its value."
        )
    return numbers
