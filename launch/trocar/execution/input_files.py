"""Hashing the user's code and weights files, so that a sweep notices when they change."""

import json
import platform
import re
from importlib.metadata import version
from pathlib import Path

from trocar.store.header import Environment, Pin
from trocar_spaces import Space
from trocar_spaces.paths import param_files
from trocar_trainables.adapters.function import Function
from trocar_trainables.hashing import hash_files
from trocar_trainables.paths import substitute
from trocar_trainables.pipeline import pipeline_module
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.user_code.sources import hash_source, libraries_of, own_modules

_LIBRARIES = ("trocar", "torch", "torchvision", "timm", "numpy", "ray", "optuna", "mlflow")


def named_modules(space: Space) -> set[str]:
    """The modules of everything that a space names as `module:Class`."""
    text = json.dumps([space.pipeline, space.params, space.data], ensure_ascii=False)
    return set(re.findall(r'"([\w.]+):[^\W\d][\w.]*"', text))


class InputFiles:
    """The user's modules that a space needs, and the files that its parameters name."""

    def __init__(self, space: Space, cache: Path) -> None:
        add_code(space.code)
        self._cache = cache
        script, modules = space.script, named_modules(space)
        installed = {module.split(".")[0] for module in modules} - set(_LIBRARIES)
        self.paths = script.files() if script else own_modules(modules, installed)
        """Each file by its name in the record. A module's name does not change when it moves."""
        self.libraries: list[str] | None = None
        """See `Leg.libraries`."""
        if script:
            self.libraries = script.libraries()
        else:
            if self.paths:
                modules.add(pipeline_module(space.pipeline))
                self.libraries = libraries_of(modules, self.paths.values())
            # Not for a script, whose parameters may as well name the files that it writes.
            self.paths |= {str(f): f for f in sorted(param_files(space)) if f.suffix != ".log"}
        self._moved: dict[str, str] = {}
        self._pins: dict[str, Pin] = {}
        self._exports: dict[str, str] = {}
        self._stamps = {name: _stamp(path) for name, path in self.paths.items()}
        self.hashes = {name: self._hash(path) for name, path in self.paths.items()}
        if isinstance(script, Function) and script.pickled:
            self.hashes[f"the function {script.name}"] = script.pickled.fingerprint

    def environment(self) -> Environment:
        versions = {name: version(name) for name in _LIBRARIES}
        return Environment(
            {"python": platform.python_version()} | versions,
            self.hashes,
            moved=self._moved | self._exports,
            models=self._pins,
        )

    def add_models(self, pins: dict[str, Pin], exports: dict[str, str]) -> None:
        """Note the version and the export's folder of each registered model in the space."""
        self._pins, self._exports = pins, exports

    def match_moved(self, earlier: Environment) -> None:
        """Find the weights files that have moved since an earlier run, and keep their old names."""
        gone = {content: name for name, content in earlier.files.items() if name not in self.paths}
        for name in [name for name in self.paths if name not in earlier.files]:
            if not name.endswith(".py") and (former := gone.pop(self.hashes[name], None)):
                self._moved[former] = name
                for table in (self.paths, self.hashes, self._stamps):
                    table[former] = table.pop(name)  # type: ignore[assignment]

    def as_recorded(self, space: Space) -> Space:
        """The space with each moved file at its former path, which the trials' choices hold."""
        params = substitute(space.params, {now: former for former, now in self._moved.items()})
        return Space.model_validate(space.model_dump() | {"params": params})

    def watch_code_only(self) -> None:
        """Make `edited` check modules only, as the pipeline itself may write to another file."""
        self._stamps = {name: stamp for name, stamp in self._stamps.items() if name.endswith(".py")}

    def changed_since(self, earlier: Environment) -> list[str]:
        """The names of the files whose content differs from that in an earlier run."""
        return [name for name, now in self.hashes.items() if earlier.files.get(name, now) != now]

    def edited(self) -> Path | None:
        """A file whose content has changed since this object was made, if there is one."""
        for name in self._stamps:
            path = self.paths[name]
            # A file that is missing, as during an editor's save, cannot give a wrong result.
            if (stamp := _stamp(path)) not in (None, self._stamps[name]):
                if self._hash(path) != self.hashes[name]:
                    return path
                self._stamps[name] = stamp
        return None

    def _hash(self, path: Path) -> str:
        return hash_source(path) if path.suffix == ".py" else hash_files([path], self._cache)[0]


def _stamp(path: Path) -> tuple[int, int] | None:
    """A file's size and time of change, which are cheaper to compare than its hash."""
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_ctime_ns
