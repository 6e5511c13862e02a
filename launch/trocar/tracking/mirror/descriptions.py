"""The descriptions that MLflow shows for a sweep and for its trials, in Markdown."""

from collections.abc import Mapping

from trocar.analysis.ranking import finalists, winner
from trocar.store.record import Record
from trocar.text import markdown_text, number
from trocar.tracking import pages
from trocar.tracking.mirror.sync_state import SyncState
from trocar_trainables.hashing import digest

DESCRIPTION = "mlflow.note.content"
_WRITTEN = "trocar.description"
"""A digest of the description that trocar last wrote, by which a user's edit is recognised."""

_RED_CROSS = "A red cross can mean stopped early, not failed: see the tag `trocar.state`."


def of_trial(record: Record, experiment_id: str) -> str:
    """The same for each trial and at all times, so that it is written only once."""
    ranking = pages.ranked_trials(experiment_id, record)
    return f"One of [this sweep's trials]({ranking}). {_RED_CROSS}"


def of_sweep(record: Record, experiment_id: str, sync_state: SyncState) -> str:
    lines = []
    best = None if record.running else winner(record)
    if best and (run_id := sync_state.run_id(best)):
        # A confirmed winner is seldom the first in the ranking, so the text says why it won.
        role = "the best on the folds" if record.header.folds else "the best finalist's median seed"
        why = f", {role}" if finalists(record) else ""
        lines.append(
            f"{'Winner' if record.header.finished else 'Best so far'}: "
            f"[trial {best.number}]({pages.run_page(experiment_id, run_id)}){why}, with "
            f"{markdown_text(record.goal.objective)} {number(best.value(record.goal))}."
        )
    lines.append(f"[All trials, best first]({pages.ranked_trials(experiment_id, record)}).")
    return " ".join([*lines, _RED_CROSS])


def tags_to_set(description: str, present: Mapping[str, str]) -> dict[str, str]:
    """The tags that put a description in place: none if it is there, or a user has written one."""
    shown = present.get(DESCRIPTION)
    if shown == description or (shown and digest(shown) != present.get(_WRITTEN)):
        return {}
    return {DESCRIPTION: description, _WRITTEN: digest(description)}
