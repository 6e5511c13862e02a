"""What is sent to a cluster with a job: the resolved space, and the user's own modules."""

import ast
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from trocar_spaces import Space
from trocar_spaces.syntax import dump_yaml
from trocar_trainables.recipe import add_code

SPACE_FILE = "trocar-space.yaml"

_INSTALLED_THERE = {"__main__", "trocar", "trocar_spaces", "trocar_trainables"}
# Data, weights and credentials that lie beside the code stay where they are.
_SENT = (".py", ".yaml", ".yml")


def pack(space: Space, parcel: Path) -> None:
    """Copy the modules that the space names, and those of the user's that they import."""
    document = dump_yaml(space.model_dump(mode="json", exclude={"code"}))
    (parcel / SPACE_FILE).write_text(document, encoding="utf-8")
    add_code(space.code)
    wanted = {name.split(".")[0] for name in re.findall(r"([\w.]+):[A-Za-z_]", document)}
    seen = set(_INSTALLED_THERE)
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        for place in _own_places(name):
            for file in [place] if place.is_file() else place.rglob("*"):
                if file.suffix in _SENT and file.is_file():
                    copy = parcel / file.relative_to(place.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    wanted.update(_imports(file) if file.suffix == ".py" else ())


def _own_places(name: str) -> Iterator[Path]:
    """A top-level module's file or folders, unless it is Python's or an installed library's."""
    spec = None
    # A module that was made in memory has no spec.
    with suppress(ValueError):
        spec = find_spec(name) if name and name not in sys.stdlib_module_names else None
    if spec:
        places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
        for place in map(Path, places):
            if not {"site-packages", "dist-packages"} & set(place.parts):
                yield place


def _imports(file: Path) -> Iterator[str]:
    """Read from the source, because an import inside a function has not run yet."""
    # A file that does not parse cannot be imported either, but may lie in a package unused.
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.split(".")[0]
