"""What is sent to a cluster with a job: the resolved space, and the user's own modules."""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from trocar_spaces import Space
from trocar_spaces.syntax import dump_yaml

SPACE_FILE = "trocar-space.yaml"

_INSTALLED_THERE = {"__main__", "trocar", "trocar_spaces", "trocar_trainables"}
# Data, weights and credentials that lie beside the code stay where they are.
_SENT = (".py", ".yaml", ".yml")


def pack(space: Space, parcel: Path) -> None:
    document = dump_yaml(space.model_dump(mode="json", exclude={"code"}))
    (parcel / SPACE_FILE).write_text(document, encoding="utf-8")
    named = {name.split(".")[0] for name in re.findall(r"([\w.]+):[A-Za-z_]", document)}
    for name, place in _imported():
        in_environment = "site-packages" in place.parts or place.is_relative_to(sys.base_prefix)
        if str(place.parent) in space.code or (name in named and not in_environment):
            for file in [place] if place.is_file() else place.rglob("*"):
                if file.suffix in _SENT:
                    copy = parcel / file.relative_to(place.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)


def _imported() -> Iterator[tuple[str, Path]]:
    """Each top-level module's file or folder. Checking the space has imported all that it needs."""
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if spec and "." not in name and name not in _INSTALLED_THERE:
            places = spec.submodule_search_locations or [spec.origin] * spec.has_location
            yield from ((name, Path(place)) for place in places)
