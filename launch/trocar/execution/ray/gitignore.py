"""Git's rules for ignoring files, for a walk that does not enter an ignored folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


@dataclass(frozen=True)
class Rule:
    base: str
    """The folder that its pattern starts from, with a final slash."""
    pattern: GitIgnoreSpecPattern
    only_folders: bool


def rules_above(folder: Path) -> list[Rule]:
    """What a folder inherits from those around it, up to its repository's root."""
    if (folder / ".git").exists() or not any((up / ".git").exists() for up in folder.parents):
        return []
    return rules_in(folder.parent, rules_above(folder.parent))


def rules_in(folder: Path, inherited: list[Rule]) -> list[Rule]:
    """The rules for a folder's entries. Later ones take precedence."""
    files, git = [folder / ".gitignore"], folder / ".git"
    if git.is_file():  # A submodule or a worktree.
        git = folder / git.read_text(errors="replace").removeprefix("gitdir:").strip()
        git = git.parents[1] if (git / "commondir").exists() else git
    if git.is_dir():
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        inherited, files = [], [settings / "git/ignore", git / "info/exclude", *files]
    rules, base = [*inherited], f"{folder}".rstrip("/") + "/"
    for file in filter(Path.is_file, files):
        for line in file.read_text("utf-8-sig", "surrogateescape").split("\n"):
            only_folders = line.rstrip().endswith("/")
            with suppress(ValueError):  # Git passes over a malformed pattern too.
                pattern = GitIgnoreSpecPattern(line.rstrip()[:-1] if only_folders else line)
                rules += [Rule(base, pattern, only_folders)] * (pattern.include is not None)
    return rules


def is_ignored(path: str, is_folder: bool, rules: list[Rule]) -> bool:
    for rule in reversed(rules):
        found = rule.pattern.match_file(path.removeprefix(rule.base))
        # With a group, the pattern has matched a folder above, which in git decides nothing here.
        if found and not found.match.lastgroup and (is_folder or not rule.only_folders):
            return bool(rule.pattern.include)
    return False
