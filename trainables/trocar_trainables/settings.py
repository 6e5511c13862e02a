"""Typed settings, and components that a space picks by name."""

import functools
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from trocar_trainables.errors import InputError
from trocar_trainables.user_code.imports import import_named
from trocar_trainables.wording import suggest

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A frozen model whose unknown keys are errors. `Path` values reach it absolute."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            reject_unknown_keys(cls, given)
        return given


def reject_unknown_keys(model: type[BaseModel], given: Mapping[str, Any]) -> None:
    known = [field.alias or name for name, field in model.model_fields.items()]
    if model.model_config.get("validate_by_name"):
        known += model.model_fields
    if unknown := [key for key in given if key not in known]:
        raise ValueError(
            " ".join(f"unknown key {key!r}: {suggest(str(key), known)}" for key in unknown)
        )


def reject_dropped_keys(validated: Any, given: Any) -> None:
    """Refuse the keys that a plain pydantic model ignores, since a misspelt one has no effect."""
    if isinstance(validated, BaseModel) and isinstance(given, dict):
        model = type(validated)
        if model.model_config.get("extra") is None:
            reject_unknown_keys(model, given)
        validated = {
            f.alias or name: getattr(validated, name) for name, f in model.model_fields.items()
        }
    if isinstance(validated, dict) and isinstance(given, dict):
        for key in validated.keys() & given.keys():
            reject_dropped_keys(validated[key], given[key])
    elif isinstance(validated, list | tuple) and isinstance(given, list):
        for pair in zip(validated, given, strict=False):
            reject_dropped_keys(*pair)


def describe(error: ValidationError, *section: str) -> list[str]:
    """One line for each of pydantic's findings, with the dotted key and the value."""
    problems = []
    for found in error.errors():
        key = ".".join(map(str, (*section, *found["loc"])))
        message = found["msg"].removeprefix("Value error, ")
        if found["type"] == "missing":
            message = f"is required. Set it in the space, or add {key}=... to the command."
        elif found["type"] != "value_error":
            message += f" (got {found['input']!r})"
        problems.append(f"{key}: {message}" if key else message)
    return problems


class Component(Settings):
    """A class picked by name, with its options: `lovasz`, or `{name: ohem, threshold: 0.6}`.

    The options are the class's constructor arguments, validated by their annotations, less those
    that the pipeline supplies. A user's `module:Class` is treated just as a built-in name is.
    """

    model_config = ConfigDict(extra="allow")

    kind: ClassVar[str]
    built_in: ClassVar[Mapping[str, type]]
    supplied: ClassVar[tuple[str, ...]] = ()

    name: str

    @model_validator(mode="before")
    @classmethod
    def _validate_options(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("name"), str):
            raise ValueError(f"give a {cls.kind} as a name, or as a mapping with `name`.")
        try:
            target = import_named(given["name"], cls.built_in, cls.kind)
        except InputError as error:
            raise ValueError(str(error)) from error
        options = {key: value for key, value in given.items() if key != "name"}
        return {"name": given["name"], **dict(options_model(target, cls.supplied)(**options))}

    @classmethod
    def of(cls, name: str, **options: Any) -> Self:
        return cls.model_validate({"name": name, **options})

    @property
    def target(self) -> Any:
        """The class that the name stands for."""
        return import_named(self.name, self.built_in, self.kind)

    def build(self, **supplied: Any) -> Any:
        """Construct the class, passing those of `supplied` that it asks for."""
        wanted = inspect.signature(self.target).parameters
        arguments = {key: value for key, value in supplied.items() if key in wanted}
        return self.target(**arguments, **(self.model_extra or {}))


@functools.cache
def options_model(target: type, supplied: tuple[str, ...]) -> type[Settings]:
    """The settings that a constructor takes."""
    hints = get_type_hints(target.__init__, include_extras=True)  # type: ignore[misc]
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if given.default is given.empty else given.default)
        for name, given in inspect.signature(target).parameters.items()
        if name not in supplied and given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD)
    }
    return create_model(target.__name__, __base__=Settings, **fields)
