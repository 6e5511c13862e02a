"""The keys of a space file."""

import math
import re
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from trocar_spaces.conditions import Allowed
from trocar_spaces.matching import locate
from trocar_spaces.tree import (
    Choice,
    Choices,
    Group,
    choose,
    dimensions,
    merge,
    parse_params,
    plainest,
    to_params,
)
from trocar_trainables.adapters.command import Command, split_command
from trocar_trainables.adapters.function import Function
from trocar_trainables.adapters.script import Script, as_pipeline
from trocar_trainables.pipeline import Capabilities, Pipeline, find_pipeline
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.runtime.recipe import Recipe
from trocar_trainables.settings import Settings
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.wording import suggest

DEFAULT_TRIALS = 20
SAMPLERS = ("gp", "tpe", "random", "grid")
COMMAND = "command"
"""The `pipeline` of a space that has a `command`."""
TRAINING_KEYS = {
    *("pipeline", "data", "objective", "constraints"),
    *("command", "arguments", "metrics", "folder"),
}
"""The keys that say what is trained and how it is judged, apart from `params`."""

Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[
    list[Name],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str | int) else given,
        json_schema_input_type=str | list[str],
    ),
]


class Budget(Settings):
    trials: PositiveInt | None = None
    """Configurations to try. Left out: all of a grid, as many as `hours` allows, or else 20."""
    epochs: PositiveInt = 50
    """The full length of a trial."""
    hours: PositiveFloat | None = None
    """Running time, summed over every run of the sweep."""
    timeout_minutes: PositiveFloat | None = None
    """How long a trial may go without an epoch or a heartbeat."""


class Resources(Settings):
    gpus: NonNegativeFloat | None = None
    """For each trial; a fraction shares a GPU. Left out, it follows measured memory."""
    cpus: PositiveFloat | None = None
    """For each trial. Left out, it fits the cluster."""
    concurrency: PositiveInt | None = None
    """The most trials at once. Left out, as many as fit."""

    @field_validator("gpus", "cpus")
    @classmethod
    def _whole_above_one(cls, share: float | None) -> float | None:
        if share and (share < 0.01 or (share > 1 and share % 1)):
            raise ValueError(f"{share} must be a fraction from 0.01 to 1, or a whole number.")
        return share


class Search(Settings):
    sampler: Annotated[str, Field(examples=list(SAMPLERS))] = "gp"
    """What proposes configurations: `gp`, `tpe`, `random`, `grid`, or your `module:Class`."""
    early_stopping: bool | None = None
    """Successive halving. Left out, it is on except in a grid."""
    first_rung: PositiveInt | None = None
    """The epochs that every trial gets. Left out, 1."""
    reduction: Annotated[int, Field(ge=2)] = 3
    """One trial in this many is promoted to a rung this many times longer."""
    seed: NonNegativeInt = 0
    """Of the proposals, and of training."""
    start: list[dict[str, Any]] = []
    """Configurations to try first. What they leave out takes its default."""
    warm_start: Names = []
    """Earlier sweeps in the same home to learn from."""

    @field_validator("sampler")
    @classmethod
    def _built_in_or_a_class(cls, name: str) -> str:
        if name not in SAMPLERS and ":" not in name:
            hint = suggest(name, SAMPLERS)
            raise ValueError(f"unknown sampler {name!r}: {hint} Name your own as module:Class.")
        return name


class Confirm(Settings):
    finalists: PositiveInt = 3
    """The best trials to train again."""
    seeds: Annotated[int, Field(ge=2)] = 3
    """Fresh seeds for each."""
    folds: Annotated[int, Field(ge=2)] | None = None
    """Cross-validate each on this many folds by video, in place of the fresh seeds."""

    @model_validator(mode="after")
    def _seeds_or_folds(self) -> Self:
        if self.folds and self.seeds != Confirm.model_fields["seeds"].default:
            raise ValueError("give `seeds` or `folds`, not both. Each fold has a fresh seed.")
        return self

    @property
    def repeats(self) -> int:
        """How often each finalist is trained again."""
        return self.folds or self.seeds


class Limit(Settings):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min` or `max`.")
        if self.bounds[0] > self.bounds[1]:
            raise ValueError("`min` is above `max`.")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )


class Metric(Settings):
    direction: Literal["max", "min"]
    pattern: str | None = None
    """A regular expression with a group around the number. Each match is an epoch."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"direction": given} if isinstance(given, str) else given

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups == 1:
                return pattern
        except re.error as error:
            raise ValueError(f"{pattern} is no regular expression: {error}.") from None
        raise ValueError(
            f"{pattern} needs one group, around the number, as in 'loss: (\\S+)'. Write any other "
            "group as (?:...), and a plain bracket as \\(."
        )


def _if_set(default: Any) -> Any:
    """A field that is left out of the stored space while it has its default."""
    return Field(default, exclude_if=lambda value: value == default)


class Space(Settings):
    """A search space. Those that `load_space` returns are checked, and their paths absolute."""

    name: Name
    """Of the sweep. Left out, it is the file's name."""
    pipeline: str
    """`segmentation`, `reports`, `module:Class` or `module:function`. Not with `command`."""
    command: str | list[Name] | None = _if_set(None)
    """A training script to run, as text or as a list of words. `{NAME}` places a parameter."""
    arguments: Literal["flags", "hydra"] = _if_set("flags")
    """How a command gets the other parameters: as `--NAME VALUE`, or as `NAME=VALUE`."""
    metrics: dict[str, Metric] = _if_set({})
    """What a command or a function reports: `max`, `min`, or a `direction` and a `pattern`."""
    folder: str | None = _if_set(None)
    """Where a command or a function runs. Left out, it is the file's folder."""
    data: dict[str, Any] = {}
    """What the pipeline trains on."""
    objective: Names = []
    """A metric, or several with the main one first. Left out, it is the pipeline's first."""
    constraints: dict[str, Limit] = {}
    """Limits on metrics that a winner must meet."""
    budget: Budget = Budget()
    resources: Resources = Resources()
    search: Search = Search()
    confirm: Confirm | None = None
    """Left out, the best trials are not trained again."""
    params: dict[str, Any] = {}
    """The pipeline's parameters, fixed or searched."""
    conditions: Annotated[Names, Field(exclude_if=lambda texts: not texts)] = []
    """What a configuration must meet to be trained, such as `low < high`."""
    code: Names = []
    """Folders that hold your modules. The file's folder and the working folder are added."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_command(cls, given: Any) -> Any:
        keys = given if isinstance(given, dict) else {}
        if keys.get("command") is None:
            if "metrics" in keys and "pipeline" not in keys:
                raise ValueError("give a `command` to run, or `pipeline: module:function`.")
            return given
        if keys.get("pipeline", COMMAND) != COMMAND:
            raise ValueError("give `command` or `pipeline`, not both.")
        return {"pipeline": COMMAND} | keys

    @field_validator("command")
    @classmethod
    def _needs_no_shell(cls, command: str | list[str] | None) -> str | list[str] | None:
        if command is not None:
            split_command(command)
        return command

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        plain = all(character.isalnum() or character in "._- " for character in name)
        if not (plain and name[:1].isalnum() and name == name.rstrip() and len(name) <= 60):
            raise ValueError(
                f"{name!r} must start with a letter or digit, and hold at most 60 letters, digits, "
                "spaces, dots, dashes and underscores."
            )
        return name

    @cached_property
    def tree(self) -> Group:
        return parse_params(self.params, all_grid=self.search.sampler == "grid")

    @cached_property
    def allowed(self) -> Allowed:
        return Allowed(self.tree, self.conditions)

    @property
    def region(self) -> dict[str, Any]:
        """The keys that say which configurations it holds."""
        return self.model_dump(include={"params", "conditions"})

    @cached_property
    def cells(self) -> list[Choices]:
        """Of its grid, less those that the conditions rule out."""
        return list(self.allowed.cells())

    @cached_property
    def is_grid(self) -> bool:
        found = (node for node, _ in dimensions(self.tree))
        return any(isinstance(node, Choice) and node.grid for node in found)

    @cached_property
    def trials(self) -> float:
        """How many configurations the budget allows."""
        if self.budget.trials:
            return self.allowed.count(self.budget.trials)
        if self.is_grid:
            return len(self.cells)
        return self.allowed.count(math.inf if self.budget.hours else DEFAULT_TRIALS)

    @property
    def finalists(self) -> int:
        """How many configurations are confirmed. Folds are run for every cell of a grid."""
        if not self.confirm:
            return 0
        return int(self.trials) if self.is_grid and self.confirm.folds else self.confirm.finalists

    @property
    def early_stopping(self) -> bool:
        chosen = self.search.early_stopping
        return not self.is_grid if chosen is None else chosen

    @property
    def rungs(self) -> list[int]:
        """The epochs at which trials can pause to be compared. The last is full length."""
        found, epoch = [], self.search.first_rung or 1
        while self.early_stopping and epoch < self.budget.epochs:
            found.append(epoch)
            epoch *= self.search.reduction
        return [*found, self.budget.epochs]

    @cached_property
    def script(self) -> Script | None:
        """Its command or its function, if it has one. A function's module is imported."""
        if not self.metrics:
            return None
        common = {
            "folder": Path(self.folder or "."),
            "metrics": {name: each.direction for name, each in self.metrics.items()},
            "patterns": {name: each.pattern for name, each in self.metrics.items() if each.pattern},
        }
        given = to_params(self.tree, self.complete({})).keys()
        if self.command:
            return Command.read(self.command, self.arguments, given, **common)
        return Function.read(self.pipeline, self.code, given, **common)

    @property
    def can_pause(self) -> bool:
        """Whether a trial can carry on from a checkpoint."""
        return self.script is None or self.script.can_pause

    def pipeline_class(self) -> type[Pipeline]:
        add_code(self.code)
        return as_pipeline(self.script) if self.script else find_pipeline(self.pipeline)

    @property
    def capabilities(self) -> Capabilities:
        """What its pipeline can do besides being swept."""
        return Capabilities.of(self.pipeline_class())

    def direction(self, metric: str) -> str | None:
        """As the pipeline declares it, by name or by a pattern that ends in `*`."""
        declared = self.pipeline_class().metrics
        patterns = (key for key in declared if key.endswith("*") and metric.startswith(key[:-1]))
        return declared.get(metric) or declared.get(next(patterns, ""))

    @cached_property
    def goal(self) -> Goal:
        return Goal(
            {metric: str(self.direction(metric)) for metric in self.objective},
            {metric: limit.bounds for metric, limit in self.constraints.items()},
        )

    @cached_property
    def exclusive_metrics(self) -> list[str]:
        """The objectives and constraints that a trial can measure only with a GPU to itself."""
        exclusive = self.capabilities.exclusive_metrics
        return [name for name in self.goal.metrics if name in exclusive]

    def recipe(self, params: dict[str, Any], seed: int, cache: Path | str) -> Recipe:
        epochs, goal = self.budget.epochs, self.goal
        return Recipe(
            self.pipeline,
            params,
            self.data,
            seed,
            epochs,
            goal,
            cache,
            self.code,
            script=self.script,
        )

    def resolve(self, params: dict[str, Any]) -> dict[str, Any]:
        """Validate params, and fill in the pipeline's defaults."""
        validated = self.pipeline_class().Params.model_validate(params)
        resolved: dict[str, Any] = validated.model_dump(
            mode="json", by_alias=True, round_trip=True, serialize_as_any=True, fallback=repr
        )
        return resolved

    def locate(self, params: dict[str, Any]) -> Choices:
        """The choices for `params` over the pipeline's defaults, where the space holds them."""
        defaults = {
            field.alias or key: to_jsonable_python(
                field.get_default(call_default_factory=True), fallback=repr
            )
            for key, field in self.pipeline_class().Params.model_fields.items()
            if not field.is_required()
        }
        return locate(self.tree, merge(defaults, params))

    def complete(self, known: Choices) -> Choices:
        """Fill the dimensions that `known` leaves open with their middle or first value."""
        return choose(self.tree, lambda node: known.get(node.name, plainest(node)))

    def default_choices(self) -> Choices:
        """The pipeline's defaults where the space holds them, else its first starting point."""
        start = self.locate(self.search.start[0]) if self.search.start else {}
        return self.complete(start | self.locate({}))
