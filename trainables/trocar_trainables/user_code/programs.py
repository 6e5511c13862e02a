"""What a command's files say without being run: which they are, and which options they take."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trocar_trainables.user_code.sources import imported_names, own_modules, syntax_nodes

_SOURCE = r"\.(?:py|sh|bash|r|R|jl|ya?ml|toml)"
"""Code and settings. Any other file that a command names may be one that it writes."""


@dataclass
class Program:
    files: dict[str, Path] = field(default_factory=dict)
    """The files that the command names, the modules that they import, and Hydra's configs."""
    whole_numbers: set[str] = field(default_factory=set)
    """The options that argparse reads as `int`, without their dashes."""
    switches: dict[str, tuple[list[str], list[str]]] = field(default_factory=dict)
    """For each option that takes no value, the words for False and for True."""

    @staticmethod
    def read(words: Sequence[str], folder: Path) -> "Program":
        program = Program()
        for word in _source_words(words, folder):
            program._add(folder / word, folder)
            if word.endswith(".py"):
                roots = [(folder / word).parent, folder]
                program.files |= own_modules(imported_names(folder / word), roots=roots)
        if "-m" in words[:-1]:
            module = words[words.index("-m") + 1]
            program.files |= own_modules([f"{module}.__main__"], roots=[folder])
        for file in [file for file in program.files.values() if file.suffix == ".py"]:
            for call in (node for node in syntax_nodes(file) if isinstance(node, ast.Call)):
                options = {each.arg: _plain(each.value) for each in call.keywords}
                if _plain(call.func) == "add_argument":
                    program._add_option([_plain(each) for each in call.args], options)
                elif _plain(call.func) == "main" and "config_name" in options:
                    for config in _hydra_configs(file.parent, options):
                        program._add(config, folder)
        return program

    def _add(self, file: Path, folder: Path) -> None:
        self.files[os.path.relpath(file, folder) if file.is_relative_to(folder) else str(file)] = (
            file
        )

    def _add_option(self, flags: list[Any], options: dict[Any, Any]) -> None:
        for flag in (flag for flag in flags if str(flag).startswith("--")):
            name, action = flag[2:], options.get("action")
            if action in ("store_true", "store_false"):
                self.switches[name] = [], [flag]
            elif action == "BooleanOptionalAction":
                self.switches[name] = [f"--no-{name}"], [flag]
            elif options.get("type") == "bool":
                self.switches[name] = [flag, ""], [flag, "True"]  # `bool("False")` is true.
            elif options.get("type") == "int" and "nargs" not in options:
                self.whole_numbers.add(name)


def _source_words(words: Sequence[str], folder: Path) -> Iterator[str]:
    """The sources among the words, the program if it is the user's own, and a shell script's."""
    for index, word in enumerate(word.rpartition("=")[2] for word in words):
        is_source = re.search(f"{_SOURCE}$", word) or (index == 0 and word.startswith("./"))
        # Unlike `Path.is_file`, this takes any text, however long.
        if is_source and os.path.isfile(folder / word):  # noqa: PTH113
            yield word
            if word.endswith(".sh"):
                text = (folder / word).read_text(errors="replace")
                yield from _source_words(re.findall(r"[\w./-]+\.py\b", text), folder)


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
