"""A command as a script: putting parameters into its words, and running it without a shell."""

import json
import os
import re
import shlex
import signal
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from trocar_trainables.adapters.script import SUPPLIED, Script
from trocar_trainables.errors import InputError
from trocar_trainables.user_code.programs import Program
from trocar_trainables.wording import suggest

_PLACE = re.compile(r"\{(\{[\w.-]+\})\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
"""`{{NAME}}`, which stands for the text `{NAME}`, or else `{NAME}`. Hydra's `${NAME}` is text."""
_CONFIGS = {"config": "config.yaml", "config.yaml": "config.yaml", "config.json": "config.json"}
_OURS = (*SUPPLIED, "gpus", "port", *_CONFIGS)
_SHELL = re.compile(r"&&?|\|\|?|;|<|\d?>.*|&>.*")


def split_command(command: str | Sequence[str]) -> list[str]:
    """A command's words. Raises `ValueError` for one that needs a shell."""
    if not isinstance(command, str):
        words = list(command)
    elif "\xa0" in command:
        raise ValueError("holds no-break spaces, as text from a web page does. Use plain ones.")
    else:
        # A line that was copied from a terminal may still have its continuations.
        command = re.sub(r"\\\s+(?=-)|\\\n", " ", command)
        words = shlex.split(command)
        if found := next(filter(_SHELL.fullmatch, shlex.split(command, posix=False)), None):
            raise ValueError(f"{found!r} needs a shell. Move it into a script, and run that.")
    if not words:
        raise ValueError("is empty. Give one such as `python train.py`.")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"no shell sets {words[0]}. Begin the command with `env`.")
    return words


def placed_names(words: Sequence[str]) -> set[str]:
    return {found[2] for word in words for found in _PLACE.finditer(word) if found[2]}


@dataclass(frozen=True, eq=False)
class Command(Script):
    title = "the command"
    reads_logs = True

    words: Sequence[str]
    is_hydra: bool
    """Whether parameters are appended as `NAME=VALUE`."""
    program: Program

    @staticmethod
    def read(
        command: str | Sequence[str], style: str, given: Collection[str], **common: Any
    ) -> "Command":
        """`given` names the space's parameters, which hide those of `SUPPLIED`."""
        home = f"{Path.home()}/"
        words = [home + word[2:] if word[:2] == "~/" else word for word in split_command(command)]
        return Command(
            **common,
            uses=frozenset(placed_names(words) & {*SUPPLIED} - {*given}),
            words=words,
            is_hydra=style == "hydra",
            program=Program.read(words, common["folder"].absolute()),
        )

    def files(self) -> dict[str, Path]:
        return self.program.files

    def notes(self, params: dict[str, Any], epochs: int) -> list[str]:
        supplied = {name: name.upper() for name in _OURS} | {"epochs": epochs}
        with tempfile.TemporaryDirectory() as scratch:
            words = shlex.join(self.arguments(params, supplied, Path(scratch)))
        example = f"a trial runs in {self.folder}, as: {words.replace(scratch, '...')}"
        return [example, *super().notes(params, epochs)]

    def params_model(self) -> type[BaseModel]:
        placed = placed_names(self.words) - {*_OURS}

        def has_all_placed(params: dict[str, Any]) -> dict[str, Any]:
            known = [*dict(_leaves(params)), *_OURS]
            for name in sorted(placed - {*known}):
                raise ValueError(
                    f"the command has {{{name}}}, which is no parameter: {suggest(name, known)} "
                    f"Write {{{{{name}}}}} for the text itself."
                )
            return params

        options = {name: name for name in self.program.whole_numbers - placed}
        options |= {name: option for option, name in self._placed_options().values()}
        names = sorted(name for name in options if options[name] in self.program.whole_numbers)
        whole: dict[str, Any] = {
            f"option_{number}": (int | None, Field(None, alias=name, exclude_if=_is_none))
            for number, name in enumerate(names)
        }
        checks: dict[str, Any] = {"placed": model_validator(mode="before")(has_all_placed)}
        config = ConfigDict(extra="allow")
        return create_model("Params", __config__=config, __validators__=checks, **whole)

    def run(self, params: dict[str, Any], supplied: dict[str, Any], scratch: Path) -> None:
        words = self.arguments(params, supplied, scratch)
        # `python` is that of the activated environment, or else trocar's own.
        is_activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        path = os.get_exec_path()
        path.insert(len(path) if is_activated else 0, str(Path(sys.executable).parent))
        os.environ["PATH"] = os.pathsep.join(path)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two.
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvp(words[0], words)
        except OSError as error:
            raise InputError(
                f"command: cannot run {words[0]!r} in {self.folder}: {error.strerror}."
            ) from None

    def arguments(self, params: dict[str, Any], supplied: dict[str, Any], to: Path) -> list[str]:
        """The words to run. Any config file is written into the folder `to`."""
        leaves, placed = dict(_leaves(params)), placed_names(self.words)
        configs = {name: to / _CONFIGS[name] for name in placed & {*_CONFIGS} - {*leaves}}
        for file in configs.values():
            dump: Any = json.dumps if file.suffix == ".json" else yaml.safe_dump
            file.write_text(dump(params), encoding="utf-8")
        values = supplied | configs | leaves
        parts = [[self._fill(word, values)] * (not _is_null(word, values)) for word in self.words]
        for span, (option, name) in self._placed_options().items():
            # For these, the option's own word changes too.
            if values[name] is None or isinstance(values[name], bool | list):
                for index in span:
                    parts[index] = self._option(option, values[name]) if index == span[0] else []
        appended = (name for name in leaves if not (configs or name in placed))
        parts += [self._option(name, leaves[name]) for name in appended]
        return [word for part in parts for word in part]

    def _placed_options(self) -> dict[range, tuple[str, str]]:
        """For each `--OPTION {NAME}` or `--OPTION={NAME}`: its words' places, and the two names."""
        found = {}
        for index, word in enumerate(() if self.is_hydra else self.words):
            size = 1 if "=" in word else 2
            text = "=".join(self.words[index : index + size])
            if pair := re.fullmatch(r"--([\w.-]+)=\{([^\W\d][\w.-]*)\}", text):
                found[range(index, index + size)] = pair[1], pair[2]
        return found

    def _fill(self, word: str, values: dict[str, Any]) -> str:
        is_override = self.is_hydra and re.fullmatch(r"[+~\w./@-]+=\{[\w.-]+\}", word)
        text = _hydra_text if is_override else _text
        return _PLACE.sub(lambda found: found[1] or text(values[found[2]]), word)

    def _option(self, name: str, value: Any) -> list[str]:
        if self.is_hydra:
            return [f"{name}={_hydra_text(value)}"]
        if isinstance(value, bool) and name in self.program.switches:
            return self.program.switches[name][value]
        if value is None:
            return []
        if isinstance(value, list) and name in self.program.lists:
            return [f"--{name}", *map(_text, value)]
        if isinstance(value, str) and value.startswith("-"):
            return [f"--{name}={value}"]  # As a word of its own, it would be taken for an option.
        return [f"--{name}", _text(value)]


def _leaves(params: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_none(value: Any) -> bool:
    return value is None


def _is_null(word: str, values: dict[str, Any]) -> bool:
    found = _PLACE.fullmatch(word)
    return bool(found and found[2] and values[found[2]] is None)


def _text(value: Any) -> str:
    if isinstance(value, float) and value < 0:
        return np.format_float_positional(value, trim="0")  # argparse takes -1e-05 for an option.
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def _hydra_text(value: Any) -> str:
    """A value in the grammar of Hydra's overrides, in which bare text may be a number or a list."""
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra_text(each)}" for key, each in value.items()) + "}"
    if not isinstance(value, str | Path):
        return json.dumps(value)
    text = str(value)
    if re.fullmatch(r"(?!(true|false|null|inf|nan)$)[a-z/][\w/.-]*", text, re.I | re.A):
        return text
    # Backslashes are special only before a quote, an interpolation, or the closing quote.
    text = re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", text)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda x: x[1] * 2 + "\\'" * len(x[2]), text) + "'"
