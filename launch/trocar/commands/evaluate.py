"""`trocar evaluate`: scoring a registered model on labelled data."""

import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any, get_args

from trocar.console.terminal import Cell, say, show, table
from trocar.execution.preflight import inspect_data
from trocar.promotion.evaluation import Evaluator, SplitScores
from trocar.promotion.gate import FEWEST_VIDEOS, interval
from trocar.promotion.running import capabilities_of, device_for
from trocar.promotion.scoring import sweep_of
from trocar.promotion.videos import seen_by
from trocar.storage.home import Home, HomePath
from trocar.text import number
from trocar.tracking.models.fetching import fetched
from trocar.tracking.models.videos import describe
from trocar_spaces import Overrides, load_space
from trocar_spaces.loading import folder_space, is_shipped
from trocar_trainables import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.media.tables import write_table
from trocar_trainables.pipeline import Row, Split
from trocar_trainables.wording import counted


class Scores(dict[str, float]):
    """Each metric's value by its name, which begins with its split."""

    def __init__(self, splits: dict[str, SplitScores]) -> None:
        super().__init__(
            item for scores in splits.values() for item in scores.evaluation.metrics.items()
        )
        self.splits: dict[str, dict[str, Any]] = {k: v.as_document() for k, v in splits.items()}
        """What `trocar evaluate --json` prints: counts, metrics and intervals by split."""


def evaluate(
    model: str,
    space: str | Path,
    overrides: Overrides = (),
    *,
    split: Split | None = None,
    against: str | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
    home: HomePath = None,
) -> Scores:
    """Score a registered model on labelled data, without the videos that it trained on.

    Args:
        model: A registered name, which means its champion, or an MLflow URI such as
            `models:/my-model/2`.
        space: The path of a space's file, the name of a shipped space, or a data folder.
        overrides: Changes to the space, as `KEY=VALUE` strings or as a dict.
        split: `"val"`, `"test"` or `"all"`. Left out, it is both `val` and `test`, or `all` for
            data without splits.
        against: A second model, which is scored on the same videos and compared in pairs.
        out: The folder for the scores by video and by frame. Left out, it is in the home.
        quiet: Print nothing.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        A dictionary of the metrics' values. Its attribute `splits` holds the details.

    Raises:
        InputError: A model cannot be fetched or is for another pipeline, or the data is faulty,
            lacks the split, or holds only videos that the model trained on.
    """
    if split not in (None, *get_args(Split)):
        raise InputError(f"split is {split!r}. Give val, test or all.")
    if out and Path(out).is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    place, names = Home.at(home), [model, *filter(None, [against])]
    is_folder = Path(space).is_dir() and not is_shipped(space)
    with ExitStack() as stack:
        models = [stack.enter_context(fetched(place, name)) for name in names]
        sweep = sweep_of(models[0], place)
        if is_folder:
            stack.enter_context(capabilities_of(models[0], sweep))
            loaded = folder_space(Path(space), models[0].pipeline_name, overrides)
        else:
            loaded = load_space(space, overrides)
        for name, found in zip(names, models, strict=True):
            if found.pipeline_name != loaded.pipeline:
                raise InputError(
                    f"{name} is a {found.pipeline_name} model, and {space} is not for one."
                )
        can = loaded.capabilities
        exporting = can.require_exporting(loaded.pipeline)
        if not can.checking.list_videos:
            inspect_data(loaded, place)
        device = device_for(sweep, loaded.resources.gpus)
        context = loaded.recipe({}, loaded.search.seed, place.cache).context(device)
        exports = [found.export for found in models]
        trained = reduce(operator.or_, (seen_by(found, place)["trained"] for found in models))
        evaluator = Evaluator(can, exporting, context, exports, trained)
        title = f"{model} on {loaded.name} {digest([models[0].content, loaded.data])[:8]}"
        splits = evaluator.run(split, is_folder)
    if not splits:
        raise InputError(f"the data of {space} has no {split or 'val or test'} split.")
    folder = Path(out) if out else place.evaluation(title).local()
    written = [file for name in splits for file in _write_rows(folder, name, splits[name])]
    if not out:
        place.evaluation(title).send("")
    if not quiet:
        for name, scores in splits.items():
            print_scores(name, scores, evaluator.summary_metrics(scores.evaluation, name))
        if written:
            say(f"Scores by video and by frame are in {folder}")
    return Scores(splits)


def _write_rows(folder: Path, split: str, scores: SplitScores) -> list[Path]:
    ours = scores.evaluation
    by_video = [{"video": video, **metrics} for video, metrics in ours.by_video.items()]
    tables: dict[str, Sequence[Row]] = {"videos": by_video, "frames": ours.by_frame}
    files = {folder / f"{split}-{name}.csv": rows for name, rows in tables.items() if rows}
    for path, rows in files.items():
        folder.mkdir(parents=True, exist_ok=True)
        columns = list(dict.fromkeys(key for row in rows for key in row))
        write_table(path, columns, ([row.get(key, "") for key in columns] for row in rows))
    return list(files)


def print_scores(split: str, scores: SplitScores, metrics: list[str]) -> None:
    """The frames and videos scored, `metrics` with their intervals, and the pipeline's tables."""
    ours, differences = scores.evaluation, scores.differences()
    counts = ((len(ours.by_frame), "frame"), (len(scores.videos), "video"))
    say(f"{split}: {' of '.join(counted(*each) for each in counts if each[0]) or 'scored'}.")
    if scores.left_out:
        say(f"Left out, since a model trained on them: videos {describe(scores.left_out)}.")
    columns = ["metric", "value", "95% interval over videos"]
    rows: list[list[Cell]] = [
        [name, ours.metrics[name], _span(interval(ours, name))] for name in metrics
    ]
    if any(floors := [ours.metrics.get(f"{name}/floor") for name in metrics]):
        columns.append("a constant answer")
        for row, floor in zip(rows, floors, strict=True):
            row.append(floor)
    if scores.other:
        columns += ["the other model", "difference", "its 95% interval"]
        for row, name in zip(rows, metrics, strict=True):
            gap, bounds = differences.get(name, (None, None))
            row += [scores.other.metrics.get(name), gap, _span(bounds)]
    show(table(columns, rows))
    if len(scores.videos) < FEWEST_VIDEOS:
        say(f"An interval takes at least {FEWEST_VIDEOS} videos.")
    for each in ours.tables:
        say("")
        show(table(each.columns, each.rows, each.title))
    for note in ours.notes:
        say(f"Note: {note}")
    say("")


def _span(bounds: tuple[float, float] | None) -> str:
    return f"{number(bounds[0])} to {number(bounds[1])}" if bounds else ""
