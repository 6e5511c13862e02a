"""What is sent to a cluster with a job: the resolved space, and the user's own modules."""

import shutil
from pathlib import Path

from trocar.execution.input_files import named_modules
from trocar_spaces import Space
from trocar_spaces.syntax import dump_yaml
from trocar_trainables.runtime.recipe import add_code
from trocar_trainables.user_code.sources import imported_names, own_locations

SPACE_FILE = "trocar-space.yaml"

# Only these kinds of file are sent, so that data, weights and credentials beside the code are not.
_SENT = (".py", ".yaml", ".yml")


def pack(space: Space, bundle: Path) -> None:
    """Copy the modules that the space names, and those of the user's that they import."""
    document = dump_yaml(space.model_dump(mode="json", exclude={"code"}))
    (bundle / SPACE_FILE).write_text(document, encoding="utf-8")
    add_code(space.code)
    wanted = {name.split(".")[0] for name in named_modules(space)}
    seen = {"__main__"}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        for place in own_locations(name):
            for file in [place] if place.is_file() else place.rglob("*"):
                if file.suffix in _SENT and file.is_file():
                    copy = bundle / file.relative_to(place.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    if file.suffix == ".py":
                        wanted.update(module.split(".")[0] for module in imported_names(file))
