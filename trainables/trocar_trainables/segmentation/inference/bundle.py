"""The Python modules that an export needs, rewritten to load from any folder.

These are the user's own modules and those of `trocar_trainables`. Their imports of each other
become relative, so that two models can hold different modules of one name.
"""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path

import trocar_trainables
from trocar_trainables.errors import InputError
from trocar_trainables.user_code.sources import own_modules

_TRAINABLES = trocar_trainables.__name__
_PLATFORM = ("trocar", "trocar_spaces")
"""Imports of these are dropped: a module may hold both a head and the script that sweeps it."""
_REEXPORTED = set(trocar_trainables.__all__)


@dataclass(frozen=True)
class Bundle:
    files: dict[str, str]
    """The text of each module, by a name such as `my_lab/heads.py`."""
    packages: set[str]
    """The top-level names that these stand in for."""
    libraries: set[str]
    """The other top-level names that they import, apart from Python's own."""

    def write(self, folder: Path) -> None:
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())


def bundle(modules: Sequence[str]) -> Bundle:
    """These modules and all that they import, except installed libraries."""
    own = own_modules(modules)
    packages = {_TRAINABLES, *(name.split("/")[0].removesuffix(".py") for name in own)}
    files: dict[str, str] = {}
    imported, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        imported.add(module.partition(".")[0])
        for name, path in _files(module, own):
            if name not in files:
                rewriter = _Rewriter(name.split("/")[:-1], packages)
                files[name] = ast.unparse(rewriter.visit(_parse(path))) + "\n"
                waiting += rewriter.imported
    return Bundle(files, packages, imported - packages - sys.stdlib_module_names)


def _files(module: str, own: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    """The files that importing `module` runs. Its last part may be a name inside a module."""
    parts = module.split(".")
    for depth in range(len(parts), 0, -1):
        stem = "/".join(parts[:depth])
        for name in (f"{stem}/__init__.py", f"{stem}.py"):
            if name in own:
                yield name, own[name]
            elif parts[0] == _TRAINABLES:
                path = Path(trocar_trainables.__file__).parents[1] / name
                # Listed, since `Context` would match context.py where case is ignored.
                if path.name in (each.name for each in path.parent.glob("*.py")):
                    yield name, path
                    return  # Its packages' `__init__.py` set nothing up.


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(
            f"{path}: the head imports this module, which is not valid Python ({error}). Mend it."
        ) from None


class _Rewriter(ast.NodeTransformer):
    """Makes a module's imports of `packages` relative, and lists all that it imports."""

    def __init__(self, folders: list[str], packages: set[str]) -> None:
        self._package = ".".join(folders)
        self._dots = "." * (len(folders) + 1)
        self._packages = packages
        self.imported: list[str] = []

    def visit_If(self, node: ast.If) -> ast.AST:
        # A script's main block never runs in a model, and often names the data's folder.
        if ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
            node.body = [ast.Pass()]
        return self.generic_visit(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        try:
            module = resolve_name("." * node.level + (node.module or ""), self._package)
        except ImportError:  # It fails in the user's own module too, which may catch that.
            return node
        if module == "trocar" and {alias.name for alias in node.names} <= _REEXPORTED:
            module = _TRAINABLES
        elif module.partition(".")[0] in _PLATFORM:
            return ast.Pass()
        self.imported += [f"{module}.{alias.name}" for alias in node.names]
        if module.partition(".")[0] in self._packages:
            node.module, node.level = module, len(self._dots)
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        lines = []
        for alias in node.names:
            top = alias.name.partition(".")[0]
            if top in _PLATFORM:
                continue
            self.imported.append(alias.name)
            parent, _, last = alias.name.rpartition(".")
            if top not in self._packages:
                lines.append(f"import {ast.unparse(alias)}")
                continue
            lines.append(f"from {self._dots}{parent} import {last} as {alias.asname or top}")
            if parent and not alias.asname:  # `import a.b` runs b, and binds a.
                lines.append(f"from {self._dots} import {top}")
        return ast.parse("\n".join(lines) or "pass").body
