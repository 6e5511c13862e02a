"""Pages of MLflow's web interface: their addresses, from the `#` on, and their descriptions."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from trocar.analysis.ranking import finalists
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import markdown_text, number
from trocar.tracking.entries import legal_name
from trocar.tracking.migrations import ranking_filter
from trocar_trainables.hashing import digest

# Without this, a new browser profile shows the pages for language models, which look empty.
_FOR_TRAINING = {"workflowType": "machine_learning"}

EXPERIMENTS = f"#/experiments?{urlencode(_FOR_TRAINING)}"
MODELS = f"#/models?{urlencode(_FOR_TRAINING)}"

DESCRIPTION = "mlflow.note.content"
_WRITTEN = "trocar.description"
"""A digest of the description that trocar last wrote, by which a user's edit is recognised."""

_RED_CROSS = "A red cross can mean stopped early, not failed: see the tag `trocar.state`."


def ranked_trials(experiment_id: str, record: Record) -> str:
    """A sweep's runs, sorted by each trial's best value of the main objective, best first."""
    goal = record.goal
    query = _FOR_TRAINING | {
        "orderByKey": f"metrics.`{legal_name(f'best/{goal.objective}')}`",
        "orderByAsc": "false" if goal.sign > 0 else "true",
        **ranking_filter(record),
    }
    return f"#/experiments/{experiment_id}/runs?{urlencode(query, quote_via=quote)}"


def trial_description(record: Record, experiment_id: str) -> str:
    """The same for each trial and at all times, so that it is written only once."""
    return f"One of [this sweep's trials]({ranked_trials(experiment_id, record)}). {_RED_CROSS}"


def sweep_description(
    record: Record, experiment_id: str, best: Trial | None, run_id: str | None
) -> str:
    """In Markdown. `run_id` is that of the best trial's run."""
    ranking = f"[All trials, best first]({ranked_trials(experiment_id, record)}). {_RED_CROSS}"
    if not (best and run_id):
        return ranking
    page = f"#/experiments/{experiment_id}/runs/{run_id}?{urlencode(_FOR_TRAINING)}"
    # A confirmed winner is seldom the first in the ranking, so the text says why it won.
    role = "the best on the folds" if record.header.folds else "the best finalist's median seed"
    why = f", {role}" if finalists(record) else ""
    return (
        f"{'Winner' if record.header.finished else 'Best so far'}: "
        f"[trial {best.number}]({page}){why}, with "
        f"{markdown_text(record.goal.objective)} {number(best.value(record.goal))}. {ranking}"
    )


def description_tags(description: str, present: Mapping[str, str]) -> dict[str, str]:
    """The tags that put a description in place: none if it is there, or a user has written one."""
    shown = present.get(DESCRIPTION)
    if shown == description or (shown and digest(shown) != present.get(_WRITTEN)):
        return {}
    return {DESCRIPTION: description, _WRITTEN: digest(description)}
