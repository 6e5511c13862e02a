"""The names in a record's log. `journal.py` reads and writes it, and needs Optuna for that."""

import re

from trocar_trainables.storage.objects import Stat

LOG, COPY = "log", "record.jsonl"


def numbered(files: dict[str, Stat]) -> dict[str, tuple[int, Stat]]:
    """The entries and snapshots among these files, each with its number."""
    matches = (re.fullmatch(r"([0-9]{9,})(\.all)?", name) for name in files)
    return {found[0]: (int(found[1]), files[found[0]]) for found in matches if found}


def is_fence(stat: Stat) -> bool:
    """Any change is longer."""
    return stat.size < 50
