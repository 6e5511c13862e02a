"""Pages of MLflow's web interface: their addresses, from the `#` on, and their descriptions."""

import json
from collections.abc import Mapping

from trocar.analysis.ranking import winner
from trocar.analysis.verdict import headline
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import markdown_text
from trocar.tracking.entries import legal_name
from trocar.tracking.migrations import ranking_filter
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server
from trocar_trainables.hashing import digest

# Without this, a new browser profile shows the pages for language models, which look empty.
_FOR_TRAINING = "workflowType=machine_learning"

_MODELS = f"#/models?{_FOR_TRAINING}"

DESCRIPTION = "mlflow.note.content"
_WRITTEN = "trocar.description"
"""A digest of the description that trocar last wrote, by which a user's edit is recognised."""
_MOST_COLUMNS = 10

_RED_CROSS = "A red cross can mean stopped early, not failed: see the tag trocar.state."


def ranked_trials(experiment_id: str) -> str:
    """A sweep's runs, in the view that `ranked_view` stores."""
    return f"#/experiments/{experiment_id}/runs?{_FOR_TRAINING}&viewStateShareKey=trocar"


def ranked_view(record: Record) -> dict[str, str]:
    """The experiment's tag that sorts its runs, best first, and shows their scores and choices."""
    goal = record.goal
    scores = [f"metrics.`{legal_name(f'best/{name}')}`" for name in goal.metrics]
    searched = [f"params.`{legal_name(name)}`" for name in record.distributions]
    view = {
        "orderByKey": scores[0],
        "orderByAsc": goal.sign < 0,
        "selectedColumns": ["tags.`trocar.state`", *scores, *searched][:_MOST_COLUMNS],
    }
    return {"mlflow.sharedViewState.trocar": json.dumps(view | ranking_filter(record))}


def run(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}?{_FOR_TRAINING}"


def models_link(server: Server) -> str:
    return _root(server) + _MODELS


def sweep_link(store: SweepStore, trial: Trial | None = None) -> str | None:
    """To a sweep's ranked trials, or to one trial's run. None if the MLflow in use lacks it."""
    server, state = Server(store.home), SyncState.read(store)
    run_id = trial and state.run_id(trial)
    if state.server != server.name or not state.experiment or (trial and not run_id):
        return None
    return _root(server) + (
        run(state.experiment, run_id) if run_id else ranked_trials(state.experiment)
    )


def _root(server: Server) -> str:
    """Empty for an MLflow that only `trocar ui` serves."""
    return f"{server.name.rstrip('/')}/" if server.is_served else ""


def trial_description(experiment_id: str) -> str:
    """The same for each trial and at all times, so that it is written only once."""
    return f"One of [this sweep's trials]({ranked_trials(experiment_id)}). {_RED_CROSS}"


def sweep_description(record: Record, state: SyncState) -> str:
    """In Markdown."""
    links = f"[All trials, best first]({ranked_trials(state.experiment)})"
    if (best := winner(record)) and (run_id := state.run_id(best)):
        links += f", and [trial {best.number}]({run(state.experiment, run_id)}), the one to promote"
    return f"{markdown_text(' '.join(headline(record)))} {links}. {_RED_CROSS}"


def description_tags(description: str, present: Mapping[str, str]) -> dict[str, str]:
    """The tags that put a description in place: none if it is there, or a user has written one."""
    shown = present.get(DESCRIPTION)
    if shown == description or (shown and digest(shown) != present.get(_WRITTEN)):
        return {}
    return {DESCRIPTION: description, _WRITTEN: digest(description)}
