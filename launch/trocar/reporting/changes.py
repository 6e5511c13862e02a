"""How the libraries and the user's files changed between the trials of one sweep."""

from itertools import pairwise

from trocar.analysis.verdict import trials_text
from trocar.store.record import Record


def changes(record: Record) -> list[str]:
    """A sentence for each change that has trained trials on both sides of it."""
    known = record.header.environments
    trained = [trial for trial in record.trials if trial.history]
    lines = []
    for before, after in pairwise(sorted({index for t in trained for index in t.environments})):
        old, new = known[before].versions, known[after].versions
        found = [
            f"{name} went from {old[name]} to {new[name]}"
            for name in old
            if new.get(name, old[name]) != old[name]
        ]
        # A run in between may have trained nothing, and its accepted changes still apply.
        files = sorted({file for each in known[before + 1 : after + 1] for file in each.accepted})
        if files:
            found.append(f"a change to {', '.join(files)} was accepted")
        if found:
            later = trials_text(trial for trial in trained if after in trial.environments)
            lines.append(f"Before training or continuing {later}, {'; '.join(found)}.")
    return lines
