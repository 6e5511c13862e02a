"""What a command's files say without being run: which they are, and which options they take."""

import ast
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from trocar_trainables.user_code.sources import imported_names, own_modules, syntax_nodes

_SOURCE = re.compile(r".*\.(py|sh|bash|r|R|jl|ya?ml|toml)")
"""Code and settings. Any other file that a command names may be one that it writes."""
_WRITES = re.compile(r"-.*(out|save|dump|log|result).*")
"""An option whose file the command writes."""
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|z)?sh|exec)|")
"""The word before a script of any name. Before a command's first word, it is empty."""


@dataclass
class Program:
    folder: Path
    files: dict[str, Path] = field(default_factory=dict)
    """The files that the command names, the modules that they import, and Hydra's configs."""
    whole_numbers: set[str] = field(default_factory=set)
    """The options that argparse reads as `int`, without their dashes."""
    lists: set[str] = field(default_factory=set)
    """The options that take several words."""
    switches: dict[str, tuple[list[str], list[str]]] = field(default_factory=dict)
    """For each option that takes no value, the words for False and for True."""

    @staticmethod
    def read(words: Sequence[str], folder: Path) -> "Program":
        program = Program(folder)
        parts = (word.split("=", 1) if re.match(r"\S+=", word) else [word] for word in words)
        program._follow(list(chain(*parts)), [folder])
        for file in [file for file in program.files.values() if file.suffix in (".py", "")]:
            for call in (node for node in syntax_nodes(file) if isinstance(node, ast.Call)):
                options = {each.arg: _plain(each.value) for each in call.keywords}
                if _plain(call.func) == "add_argument":
                    program._add_option([_plain(each) for each in call.args], options)
                elif _plain(call.func) == "main" and "config_name" in options:
                    for config in _hydra_configs(file.parent, options):
                        program._add(config)
        return program

    def _follow(self, words: Sequence[str], bases: list[Path]) -> None:
        """Add what these words run. They are a command's, or a shell script's, run in `bases`."""
        for before, word in pairwise(["", *words]):
            if before == "cd":
                bases = [*bases, bases[-1] / word]
            elif before == "-m":
                self.files |= own_modules([f"{word}.__main__"], roots=bases)
            elif before == "-c" and " " in word:
                self._follow(_shell_words(word), bases)
            elif _INTERPRETER.fullmatch(before) or (
                _SOURCE.fullmatch(word) and not _WRITES.fullmatch(before)
            ):
                # A shell script's `$HERE/train.py` has left `/train.py`.
                places = (base / name for name in (word, word.lstrip("/")) for base in bases[::-1])
                # Unlike `Path.is_file`, this takes any text, however long.
                file = next(filter(os.path.isfile, places), None)
                is_ours = file and (_SOURCE.fullmatch(word) or file.is_relative_to(self.folder))
                if file and is_ours and self._add(file):
                    self._follow_file(file, bases)

    def _follow_file(self, file: Path, bases: list[Path]) -> None:
        if file.suffix in (".py", ""):
            self.files |= own_modules(imported_names(file), roots=[file.parent, *bases])
        if file.suffix in (".sh", ".bash", "") and file.stat().st_size < 1 << 20:
            self._follow(_shell_words(file.read_text(errors="replace")), [*bases, file.parent])

    def _add(self, file: Path) -> bool:
        """Returns whether it is new. An environment's programs are not the user's code."""
        is_inside = file.is_relative_to(self.folder)
        name = os.path.relpath(file, self.folder) if is_inside else str(file)
        if name in self.files or (file.parent.name == "bin" and _INTERPRETER.fullmatch(file.name)):
            return False
        self.files[name] = Path(os.path.normpath(file))
        return True

    def _add_option(self, flags: list[Any], options: dict[Any, Any]) -> None:
        for flag in (flag for flag in flags if str(flag).startswith("--")):
            name, action = flag[2:], options.get("action")
            if action in ("store_true", "store_false"):
                self.switches[name] = [], [flag]
            elif action == "BooleanOptionalAction":
                self.switches[name] = [f"--no-{name}"], [flag]
            elif options.get("nargs", "?") != "?":
                self.lists.add(name)
            elif options.get("type") == "bool":
                self.switches[name] = [flag, ""], [flag, "True"]  # `bool("False")` is true.
            elif options.get("type") == "int":
                self.whole_numbers.add(name)


def _shell_words(text: str) -> list[str]:
    return re.findall(r"[\w./-]+", text)


def _hydra_configs(folder: Path, options: dict[Any, Any]) -> list[Path]:
    place = folder / str(options.get("config_path") or ".")
    # The script's own folder also holds the space, and the configs that Hydra writes for each run.
    is_own = folder.resolve().is_relative_to(place.resolve())
    name = str(options["config_name"]).removesuffix(".yaml")
    return sorted(
        file
        for file in place.glob("*.yaml" if is_own else "**/*.yaml")
        if not is_own or file.stem == name
    )


def _plain(node: ast.expr) -> Any:
    """A constant's value, or the last part of a name."""
    if isinstance(node, ast.Constant):
        return node.value
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)
