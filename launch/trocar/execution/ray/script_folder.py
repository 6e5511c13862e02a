"""Choosing what a job gets of a script's folder. Everyone with the cluster's token can read it."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trocar.execution.ray.gitignore import Rule, is_ignored, rules_above, rules_in
from trocar.storage.disk import size_text
from trocar.storage.home import Home
from trocar_trainables import InputError
from trocar_trainables.adapters.command import Command
from trocar_trainables.adapters.script import Script
from trocar_trainables.wording import counted, some

_MOST_BYTES, _MOST_FILES = 100_000_000, 10_000
"""Ray's Jobs API takes 100 MiB, which leaves room for the archive's list of this many files."""
_CACHES = re.compile(r"\..*|__pycache__|node_modules")
"""Of folders. The hidden ones hold tools' caches, histories and credentials."""
_SECRETS = re.compile(
    r".*\.(env|pem|key|p12|pfx|ppk|tfstate)|\.env\..*|.*_history|id_(rsa|dsa|ecdsa|ed25519)[\w-]*"
    r"|\.(git|envrc|netrc|pypirc|npmrc|pgpass|s3cfg|boto|databrickscfg)|kubeconfig|kaggle\.json"
    r"|(.*[._-])?(credentials?|secrets?|passwords?|token|api.?keys?|service.?account)"
    r"(\.(json|ya?ml|toml|txt|ini|cfg))?",
    re.IGNORECASE,
)
_UNPACKABLE = re.compile(r"[\\\ud800-\udfff]")
"""Ray skips a name with a backslash, and an archive cannot hold one that is not Unicode."""


class ScriptFolder:
    """Raises `InputError` if the folder is too large, or the script's own code would be left."""

    def __init__(self, script: Script, home: Home) -> None:
        self._root, self._home = script.folder.resolve(), home
        self.sent: dict[Path, Path] = {}
        """Each file and folder, by its path in the copy."""
        self._held_back: list[Path] = []
        self._bytes, self._counts = Counter[str](), Counter[str]()
        if self._is_home(self._root):
            raise InputError(f"{script.folder} is a trocar home. Keep the script outside it.")
        links = []
        for path in self._walk(self._root, rules_above(self._root)):
            if path.is_symlink():
                links.append(path)
            else:
                self._add(path, path)
        self._copy_links(links)
        if self._bytes.total() > _MOST_BYTES:
            raise self._too_large(self._bytes)
        for file in script.files().values():
            if {"site-packages", "dist-packages"} & {*file.parts}:
                continue
            if (name := Path(os.path.relpath(file, script.folder))) not in self.sent:
                raise InputError(f"{script.title} needs {file}, which {self._why_left(name)}")
            if isinstance(script, Command) and any(str(file) in word for word in script.words):
                raise InputError(f"command: {file} is a path on this machine. Write {name}.")

    def describe(self) -> str:
        files = counted(self._counts.total(), "file")
        held_back = some(sorted(path.relative_to(self._root) for path in self._held_back), 20)
        return f"Sending {files} ({size_text(self._bytes.total())}) from {self._root}." + (
            f"\nHeld back, besides what .gitignore names: {held_back}" * bool(held_back)
        )

    def _walk(self, folder: Path, inherited: list[Rule]) -> Iterator[Path]:
        rules = rules_in(folder, inherited)
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_ignored(entry.path, is_folder := entry.is_dir(follow_symlinks=False), rules):
                    continue
                if self._stays(path := Path(entry.path)):
                    self._held_back.append(path)
                else:
                    yield path
                    yield from self._walk(path, rules) if is_folder else ()

    def _stays(self, path: Path) -> bool:
        if _UNPACKABLE.search(path.name) or not os.access(path, os.R_OK):
            return True
        if not path.is_dir():
            return not path.is_file() or bool(_SECRETS.fullmatch(path.name))
        marks = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
        is_marked = any((path / mark).exists() for mark in marks)
        return is_marked or bool(_CACHES.fullmatch(path.name)) or self._is_home(path)

    def _is_home(self, folder: Path) -> bool:
        return folder == Path(str(self._home)).resolve() or Home.at(folder).looks_used()

    def _copy_links(self, links: list[Path]) -> None:
        """Ray unpacks no links, so each becomes a copy of as much of its target as is sent."""
        real = {f"{path}/": path for path in self.sent.values()}
        for link in links:
            target = f"{os.path.realpath(link)}/"
            if target not in real:
                self._held_back.append(link)
                continue
            for name in (name for name in real if name.startswith(target)):
                self._add(link / name.removeprefix(target), real[name])

    def _add(self, place: Path, source: Path) -> None:
        self.sent[name := place.relative_to(self._root)] = source
        if source.is_file():
            self._bytes[name.parts[0]] += source.stat().st_size
            self._counts[name.parts[0]] += 1
        if len(self.sent) > _MOST_FILES:
            raise self._too_large(self._counts)

    def _too_large(self, measure: Counter[str]) -> InputError:
        parts = (
            f"{name} ({size_text(self._bytes[name])} in {counted(self._counts[name], 'file')})"
            for name, _ in measure.most_common(3)
        )
        return InputError(
            f"{self._root} is too large to send: the limits are {size_text(_MOST_BYTES)} and "
            f"{_MOST_FILES:,} files. The largest parts counted are {', '.join(parts)}. Name data "
            "and weights in a .gitignore, and give the script their paths on the cluster."
        )

    def _why_left(self, name: Path) -> str:
        if name.parts[0] == "..":
            return f"lies outside {self._root}. Move it there, or set `folder` to one with both."
        if any((self._root / name).is_relative_to(path) for path in self._held_back):
            return "is held back as a secret, a cache or a link that leads out. Rename or copy it."
        return "git's rules ignore, so it would not be sent. Take it out of the .gitignore."
