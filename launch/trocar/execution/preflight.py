"""Reading a space's data before anything trains."""

from contextlib import suppress

from pydantic import ValidationError

from trocar.storage.home import Home
from trocar_spaces import Space
from trocar_spaces.paths import param_paths
from trocar_spaces.tree import to_params
from trocar_spaces.validation import extremes
from trocar_trainables import DataSummary, InputError
from trocar_trainables.paths import on_this_machine, with_local_paths
from trocar_trainables.wording import suggest


def require_files(space: Space) -> None:
    """Raise `InputError` for a missing file now, not when a trial first needs it."""
    required = space.capabilities.required_files
    given = sorted((key, path) for key, path in param_paths(space) if key in required)
    if missing := [
        f"params: {key}: {path} does not exist."
        for key, path in given
        if not on_this_machine(path).exists()
    ]:
        raise InputError(*missing)


def check_params(space: Space) -> None:
    """Have the pipeline check each option of the space, before a first trial takes it."""
    if check := space.capabilities.checking.check_params:
        for known in extremes(space):
            with suppress(ValidationError):  # The search skips such a combination.
                params = to_params(space.tree, space.complete(known))
                model = space.pipeline_class().Params
                check(model.model_validate(with_local_paths(model, params)))


def inspect_data(space: Space, home: Home) -> DataSummary | None:
    """Have the pipeline read and check all its data. None if it has no `inspect`."""
    home.create()
    context = space.recipe({}, space.search.seed, home.cache).context("cpu")
    summary = space.capabilities.checking.summary(context)
    if summary and (problems := _absent_metrics(space, summary)):
        raise InputError(*problems)
    return summary


def _absent_metrics(space: Space, summary: DataSummary) -> list[str]:
    """A message for each objective or constraint that this data cannot give."""
    declared = space.pipeline_class().metrics
    known = [name for name in (*declared, *(summary.metrics or ())) if not name.endswith("*")]
    known = [name for name in known if name not in summary.absent_metrics]
    return [
        f"{key}: the validation data cannot give {metric!r}: {suggest(metric, known)}"
        for key, metrics in (("objective", space.objective), ("constraints", space.constraints))
        for metric in metrics
        if metric not in known and (summary.metrics is not None or metric in declared)
    ]
