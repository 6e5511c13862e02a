"""Addresses of pages in MLflow's web interface, each from its `#` on."""

from urllib.parse import quote, urlencode

from trocar.tracking.entries import legal_name
from trocar_trainables.runtime.goal import Goal

# Without this, a new browser profile shows the pages for language models, which look empty.
_FOR_TRAINING = {"workflowType": "machine_learning"}

EXPERIMENTS = f"#/experiments?{urlencode(_FOR_TRAINING)}"
MODELS = f"#/models?{urlencode(_FOR_TRAINING)}"


def run_page(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}?{urlencode(_FOR_TRAINING)}"


def ranked_trials(experiment_id: str, goal: Goal) -> str:
    """A sweep's runs, sorted by each trial's best value of the main objective, best first."""
    order = {
        "orderByKey": f"metrics.`{legal_name(f'best/{goal.objective}')}`",
        "orderByAsc": "false" if goal.sign > 0 else "true",
    }
    return f"#/experiments/{experiment_id}/runs?{urlencode(_FOR_TRAINING | order, quote_via=quote)}"
