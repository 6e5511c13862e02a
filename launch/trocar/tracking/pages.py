"""Addresses of pages in MLflow's web interface, each from its `#` on."""

from urllib.parse import quote, urlencode

from trocar.store.record import Record
from trocar.tracking.entries import legal_name

# Without this, a new browser profile shows the pages for language models, which look empty.
_FOR_TRAINING = {"workflowType": "machine_learning"}

EXPERIMENTS = f"#/experiments?{urlencode(_FOR_TRAINING)}"
MODELS = f"#/models?{urlencode(_FOR_TRAINING)}"


def run_page(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}?{urlencode(_FOR_TRAINING)}"


def ranked_trials(experiment_id: str, record: Record) -> str:
    """A sweep's runs, sorted by each trial's best value of the main objective, best first."""
    goal = record.goal
    query = _FOR_TRAINING | {
        "orderByKey": f"metrics.`{legal_name(f'best/{goal.objective}')}`",
        "orderByAsc": "false" if goal.sign > 0 else "true",
    }
    if record.header.began_as == 1:
        # Its parent run has the winner's `best/` metrics, and MLflow cannot delete a metric.
        query["searchFilter"] = "tags.`trocar.run` != 'sweep'"
    return f"#/experiments/{experiment_id}/runs?{urlencode(query, quote_via=quote)}"
