"""Finding the user's own Python files, by following imports without running them."""

import ast
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

_TROCAR = {"trocar", "trocar_spaces", "trocar_trainables"}


_FORKABLE = {
    *("lightning", "mlflow", "pandas", "pytorch_lightning", "scipy", "sklearn", "timm", "torch"),
    *("torchmetrics", "torchvision", "transformers", "trocar_trainables"),
}
"""The libraries that are slow to import, and start nothing meanwhile that a fork would break."""
_SETS_VARIABLES = re.compile(rb"environ(\[.*\] *=[^=]|\.setdefault|\.update)|putenv|dotenv")


def own_modules(
    names: Iterable[str], installed: Collection[str] = (), roots: Sequence[Path] = ()
) -> dict[str, Path]:
    """The files of these modules, and of all the user's modules that they import.

    Args:
        names: Dotted module names. Those of Python, trocar and installed libraries are passed over.
        installed: Top-level packages that count as the user's although they are installed.
        roots: Folders to look in before the import path, as Python does in a script's.

    Returns:
        Each file by its name relative to the import path, such as `my_lab/losses.py`.
    """
    found: dict[str, Path] = {}
    waiting = list(names)
    while waiting:
        for name, file in _files(waiting.pop(), installed, roots):
            if name not in found:
                found[name] = file
                waiting += imported_names(file, ".".join(name.split("/")[:-1]))
    return dict(sorted(found.items()))


def libraries_of(modules: Iterable[str], files: Iterable[Path]) -> list[str]:
    """What to import once for all trials, of these modules and those that the files import."""
    sources = [file for file in files if file.suffix == ".py"]
    names = {*modules, *(name for file in sources for name in imported_names(file))}
    # A variable such as HF_HOME takes effect only if it is set before its library is imported.
    sets_variables = any(_SETS_VARIABLES.search(file.read_bytes()) for file in sources)
    wanted = sorted(name for name in names if name.partition(".")[0] in _FORKABLE)
    uses_torch = any(re.match("torch|timm|(pytorch_)?lightning", name) for name in wanted)
    # PyTorch imports its compiler for the first optimiser, which takes as long again.
    return ["torch._dynamo"] * uses_torch + ([] if sets_variables else wanted)


def is_trocars(module: str) -> bool:
    return module.partition(".")[0] in _TROCAR


def own_locations(
    package: str, installed: Collection[str] = (), roots: Sequence[Path] = ()
) -> list[Path]:
    """A top-level module's file or folders, unless it is Python's, trocar's or a library's."""
    spec = None
    if package and package not in sys.stdlib_module_names and package not in _TROCAR:
        # A module that was made in memory has no spec.
        with suppress(ValueError):
            spec = PathFinder.find_spec(package, [*map(str, roots)]) or find_spec(package)
    if spec is None:
        return []
    places = map(Path, spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    return [
        place
        for place in places
        if package in installed or not {"site-packages", "dist-packages"} & set(place.parts)
    ]


def syntax_nodes(file: Path) -> list[ast.AST]:
    """None for a file that does not parse. It cannot be imported either, but may lie unused."""
    with suppress(SyntaxError, ValueError):
        return list(ast.walk(ast.parse(file.read_bytes())))
    return []


def imported_names(file: Path, package: str = "") -> list[str]:
    """What a file of `package` imports, even inside a function. Some names may not be modules."""
    names: list[str] = []
    for node in syntax_nodes(file):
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


def _files(
    module: str, installed: Collection[str], roots: Sequence[Path]
) -> Iterator[tuple[str, Path]]:
    """The files that importing `module` runs: its own, and each `__init__.py` on the way."""
    package, *parts = module.split(".")
    for root in own_locations(package, installed, roots):
        places = [root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
        for place in places:
            for file in (place / "__init__.py", place.with_suffix(".py")):
                if file.is_file():
                    yield file.relative_to(root.parent).as_posix(), file
                    break
