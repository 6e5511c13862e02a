"""Finding the user's own Python files, by following imports without running them."""

import ast
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

_TROCAR = {"trocar", "trocar_spaces", "trocar_trainables"}


def own_modules(names: Iterable[str], installed: Collection[str] = ()) -> dict[str, Path]:
    """The files of these modules, and of all the user's modules that they import.

    Args:
        names: Dotted module names. Those of Python, trocar and installed libraries are passed over.
        installed: Top-level packages that count as the user's although they are installed.

    Returns:
        Each file by its name relative to the import path, such as `my_lab/losses.py`.
    """
    found: dict[str, Path] = {}
    waiting = list(names)
    while waiting:
        for name, file in _files(waiting.pop(), installed):
            if name not in found:
                found[name] = file
                waiting += imported_names(file, ".".join(name.split("/")[:-1]))
    return dict(sorted(found.items()))


def is_trocars(module: str) -> bool:
    return module.partition(".")[0] in _TROCAR


def own_locations(package: str, installed: Collection[str] = ()) -> list[Path]:
    """A top-level module's file or folders, unless it is Python's, trocar's or a library's."""
    spec = None
    if package and package not in sys.stdlib_module_names and package not in _TROCAR:
        # A module that was made in memory has no spec.
        with suppress(ValueError):
            spec = find_spec(package)
    if spec is None:
        return []
    places = map(Path, spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    return [
        place
        for place in places
        if package in installed or not {"site-packages", "dist-packages"} & set(place.parts)
    ]


def imported_names(file: Path, package: str = "") -> list[str]:
    """What a file of `package` imports, even inside a function. Some names may not be modules."""
    names: list[str] = []
    # A file that does not parse cannot be imported either, but may lie in a package unused.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                with suppress(ImportError):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def hash_source(file: Path) -> str:
    """A hash of a text file that is the same with any line ending."""
    return hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:20]


def code_behind(function: Callable[..., Any]) -> dict[str, Path]:
    """A function's module and the modules that it imports, named as by `own_modules`."""
    while isinstance(function, functools.partial):
        function = function.func
    module = inspect.getmodule(function)
    file = Path(getattr(module, "__file__", None) or "")
    if module is None or file.suffix != ".py" or not file.is_file():
        return {}
    package = module.__name__.partition(".")[0]
    if package in _TROCAR:
        return {}
    folders = module.__package__ or ""
    own = {"/".join([*filter(None, folders.split(".")), file.name]): file}
    return own | own_modules(imported_names(file, folders), [package])


def _files(module: str, installed: Collection[str]) -> Iterator[tuple[str, Path]]:
    """The files that importing `module` runs: its own, and each `__init__.py` on the way."""
    package, *parts = module.split(".")
    for root in own_locations(package, installed):
        places = [root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
        for place in places:
            for file in (place / "__init__.py", place.with_suffix(".py")):
                if file.is_file():
                    yield file.relative_to(root.parent).as_posix(), file
                    break
