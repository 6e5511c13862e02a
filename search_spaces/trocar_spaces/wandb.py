"""Converting a W&B sweep file into a space."""

import math
import os
import re
import shlex
import textwrap
import unicodedata
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from trocar_spaces.ranges import exact, written
from trocar_spaces.space import DEFAULT_TRIALS, Budget
from trocar_spaces.spellings import as_number, rounded, translate
from trocar_spaces.syntax import one_line
from trocar_spaces.tree import parse_params
from trocar_trainables import InputError
from trocar_trainables.settings import describe

_SAMPLERS = {"bayes": "gp", "random": "random", "grid": "grid"}
_LOGARITHMS = {"log_uniform": 1, "q_log_uniform": 1, "inv_log_uniform": -1}
"""Their bounds are natural logarithms: of the value, or of its inverse."""
_FLAGS = ("${args}", "${args_no_equals}", "${args_no_boolean_flags}")
_HYDRA = {"${args_no_hyphens}": "", "${args_append_hydra}": "+", "${args_override_hydra}": "++"}
"""What each macro puts before a parameter's name."""
_JSON = ("${args_json}", "${args_json_file}")


class _Section(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


class _Metric(_Section):
    name: str
    goal: Literal["minimize", "maximize"] = "minimize"


class _Hyperband(_Section):
    type: Literal["hyperband"] = "hyperband"
    min_iter: PositiveInt | None = None
    max_iter: PositiveInt | None = None
    s: int = Field(0, ge=0, le=100)
    eta: float = Field(3, gt=1, le=1000)


class _Sweep(_Section):
    parameters: dict[str, Any]
    method: Literal["bayes", "random", "grid"] = "bayes"
    name: str | None = None
    description: str | None = None
    program: str | None = None
    command: list[Any] = ["${env}", "${interpreter}", "${program}", "${args}"]
    metric: _Metric | None = None
    run_cap: PositiveInt | None = None
    early_terminate: _Hyperband | None = None


def is_sweep_file(document: Any) -> bool:
    if not isinstance(document, dict) or document.keys() & {"pipeline", "params"}:
        return False
    return "parameters" in document and bool(document.keys() & {"method", "program", "metric"})


class Conversion:
    """The space for a W&B sweep.

    Args:
        document: The content of the sweep's file.
        name: Of the sweep, unless it has its own.
        folder: Where its command runs.
        out: The folder that the space will be in.

    Raises:
        InputError: With a message for each fault of the sweep.
    """

    def __init__(self, document: dict[str, Any], name: str, folder: Path, out: Path) -> None:
        try:
            sweep = _Sweep.model_validate({k: v for k, v in document.items() if v is not None})
        except ValidationError as error:
            raise InputError(*describe(error)) from None
        self._sweep = sweep
        self.notes: list[str] = []
        """What could not be carried over, and what is left for the user to do."""
        params = self._parameters(sweep.parameters, "parameters")
        name = unicodedata.normalize("NFKC", sweep.name or name)
        name = re.sub(r"[^\w. -]+", "-", name)[:60].strip("._- ")
        self.space: dict[str, Any] = {"name": name or "sweep"}
        prefix = self._command()
        if folder != out:
            self.space["folder"] = os.path.relpath(folder, out)
        self._metric()
        self._search()
        self.space["params"] = {prefix + key: value for key, value in params.items()}
        parse_params(self.space["params"], all_grid=sweep.method == "grid")
        sections = {"": sweep, "metric.": sweep.metric, "early_terminate.": sweep.early_terminate}
        left = [at + key for at, part in sections.items() if part for key in part.model_extra or ()]
        if left:
            self.notes.append(f"{', '.join(left)}: left out, as trocar has no such setting.")

    def text(self) -> str:
        """The space's file, with the description and the notes as comments."""
        paragraphs = [self._sweep.description or "", *(f"Note: {note}" for note in self.notes)]
        printable = ("".join(c if c.isprintable() else " " for c in each) for each in paragraphs)
        lines = [f"# {line}" for each in printable for line in textwrap.wrap(each, 98)]
        lines += [f"{key}: {one_line(v)}" for key, v in self.space.items() if key != "params"]
        params = (f"  {one_line(key)}: {one_line(v)}" for key, v in self.space["params"].items())
        return "\n".join([*lines, "params:", *params, ""])

    def _parameters(self, given: dict[str, Any], at: str) -> dict[str, Any]:
        return {key: self._parameter(each, f"{at}.{key}") for key, each in given.items()}

    def _parameter(self, given: Any, at: str) -> Any:
        if isinstance(given, dict) and isinstance(given.get("parameters"), dict):
            return self._parameters(given["parameters"], at)
        try:
            return self._distribution(dict(given), at)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise InputError(
                f"{at}: cannot read {one_line(given):.200}. Give a `value`, a list of `values`, "
                "`min` and `max`, or one of W&B's distributions with its numbers."
            ) from None

    def _distribution(self, given: dict[str, Any], at: str) -> Any:
        kind = str(given.get("distribution", ""))
        if given.pop("probabilities", None):
            given.pop("distribution", None)
            self.notes.append(f"{at}: its probabilities are left out, so its values count alike.")
        if isinstance(values := given.get("values"), list):
            given["values"] = [v for i, v in enumerate(values) if v not in values[:i]]
            if len(given["values"]) < len(values):
                self.notes.append(f"{at}: a value that was listed twice is listed once.")
        listed = map(str, given.get("values") or [given.get("value")])
        if words := [word for word in listed if word.lower() in ("yes", "no", "on", "off")]:
            self.notes.append(f"{at}: {words[0]} is text here. For a switch, write true or false.")
        if sign := _LOGARITHMS.get(kind):
            bounds = [float(given["min"]), float(given["max"])]
            low, high = sorted(rounded(math.exp(sign * bound)) for bound in bounds)
            given |= {"min": low, "max": high}
            self.notes.append(
                f"{at}: W&B reads the bounds of {kind} as natural logarithms, so "
                f"{one_line(bounds)} became {one_line([low, high])}."
            )
        if kind in ("beta", "q_beta"):
            given = {"distribution": "uniform", "min": 0, "max": 1, "q": given.get("q", 0)}
        # `translate` would keep only the whole numbers within the bounds, which `q` goes beyond.
        step = as_number(given.pop("q", 0) or 1) if kind.startswith("q_") else 0
        if step:
            given["distribution"] = given["distribution"].removeprefix("q_")
        ours = translate(given)
        if step:
            ours = _in_multiples(ours, step)
        if kind.endswith(("normal", "beta")):
            self.notes.append(
                f"{at}: trocar has no {kind} distribution, so it is {one_line(ours)}."
            )
        return ours

    def _command(self) -> str:
        """Add the command to the space. Returns what goes before each parameter's name."""
        sweep = self._sweep
        words = [str(word) for word in sweep.command]
        if not sweep.program and "${program}" in words:
            self.notes.append(
                "program: the sweep names none. Put your script in place of train.py."
            )
        macros = {
            "${env}": ["env"],
            "${interpreter}": ["python"],
            "${program}": [sweep.program or "train.py"],
            **{macro: ["{config.json}"] for macro in _JSON},
            **{macro: [] for macro in (*_FLAGS, *_HYDRA)},
        }
        # Doubled braces keep the command's own from being taken for a parameter's place.
        escaped = (re.sub(r"(?<!\$)\{[\w.-]+\}", r"{\g<0>}", word) for word in words)
        pairs = zip(words, escaped, strict=True)
        command = [part for word, kept in pairs for part in macros.get(word, [kept])]
        # `env` is needed only to set variables, as in `env A=1 python`.
        if command[:1] == ["env"] and not re.match(r"-|\w+=", "".join(command[1:2])):
            del command[0]
        text = " ".join(command)
        self.space["command"] = text if text == shlex.join(command) else command
        hydra = [_HYDRA[word] for word in words if word in _HYDRA]
        if hydra:
            self.space["arguments"] = "hydra"
        self._note_command(words, unknown=[w for w in words if "${" in w and w not in macros])
        return hydra[0] if hydra else ""

    def _note_command(self, words: list[str], unknown: list[str]) -> None:
        notes = [f"{word} is passed as it stands, and not filled in." for word in unknown]
        passing = [index for index, word in enumerate(words) if word in (*_FLAGS, *_HYDRA)]
        if "${args_json}" in words:
            notes.append("${args_json} became {config.json}: a JSON file's path, not its text.")
        if "${args_no_boolean_flags}" in words:
            notes.append("true and false become a bare flag and none only for `store_true`.")
        if passing and passing[0] < len(words) - 1:
            notes.append("the parameters go at its end, after the words that followed them.")
        if passing and any("parameters" in each for each in self._sweep.parameters.values()):
            notes.append("nested parameters are passed one by one, under dotted names.")
        if not (passing or {*words} & {*_JSON}):
            notes.append("it passed no parameters, but trocar appends them as --NAME VALUE.")
        self.notes += [f"command: {note}" for note in notes]
        self.notes.append(
            "trocar does not fill wandb.config. The script must take its parameters from its "
            "command line, and may hand them on with wandb.init(config=...)."
        )

    def _metric(self) -> None:
        metric = self._sweep.metric or _Metric(name="loss")
        if not self._sweep.metric:
            self.notes.append("metric: the sweep names none. Put yours in place of `loss: min`.")
        self.space["metrics"] = {metric.name: metric.goal[:3]}
        name = metric.name
        logged = f"{name}=value" if name.isidentifier() else f"**{{{name!r}: value}}"
        self.notes.append(
            f"trocar does not read wandb.log. Unless the script also logs {name} to MLflow or "
            f"TensorBoard, call trocar.log({logged}) after each epoch, or give the metric a "
            "`pattern` that finds it in what the script prints."
        )

    def _search(self) -> None:
        sweep, stopping = self._sweep, self._sweep.early_terminate
        epochs = (stopping and stopping.max_iter) or max(
            Budget().epochs, *_epochs(sweep.parameters)
        )
        search = {"sampler": _SAMPLERS[sweep.method], "early_stopping": stopping is not None}
        if stopping:
            # With `max_iter`, W&B's first bracket lies `s` reductions below it.
            first = stopping.min_iter or max(1, int(epochs / stopping.eta**stopping.s))
            reduction = max(2, round(stopping.eta))
            search |= {"first_rung": first} if stopping.min_iter or stopping.s else {}
            search |= {"reduction": reduction}
            if reduction != stopping.eta:
                self.notes.append(f"early_terminate.eta: rounded to {reduction}.")
            epochs = stopping.max_iter or max(epochs, (stopping.min_iter or 1) * reduction)
        self.notes.append(
            f"budget.epochs: a trial is stopped once it has reported the metric {epochs} times. "
            "Set it to the number of reports in a full run."
        )
        if not sweep.run_cap and sweep.method != "grid":
            self.notes.append(
                f"run_cap: the sweep has none. trocar stops after {DEFAULT_TRIALS} trials, unless "
                "you set budget.trials or budget.hours."
            )
        trials = {"trials": sweep.run_cap} if sweep.run_cap else {}
        self.space |= {"budget": trials | {"epochs": epochs}, "search": search}


def _epochs(parameters: dict[str, Any]) -> list[int]:
    """The values of a parameter that seems to be the number of epochs, and 0."""
    found: list[Any] = [0]
    for key, given in parameters.items():
        if re.fullmatch(r"(.*\.)?((n|num|max)[_-]?)?(train_)?epochs", key):
            found += [given.get("value"), given.get("max"), *given.get("values", [])]
    return [int(value) for value in found if str(value).isdecimal()]


def _in_multiples(ours: dict[str, Any], step: float) -> dict[str, Any]:
    """The range of what rounding to multiples of `step` gives, as W&B's `q` does."""
    ((kind, (low, high)),) = ours.items()
    log, size, half = kind == "loguniform", exact(step), exact(0.5)
    first, last = math.floor(exact(low) / size + half), math.ceil(exact(high) / size - half)
    low, high = (float(size * (max(index, 1) if log else index)) for index in (first, last))
    return written(low, high, log, isinstance(step, int), step)
