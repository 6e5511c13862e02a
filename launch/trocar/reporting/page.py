"""Filling the templates of the report, which the live pages share."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

import jinja2

from trocar.analysis.edges import edge_lines
from trocar.analysis.gain import training_seconds
from trocar.analysis.naming import describe_data, value_text
from trocar.analysis.progress import progress, progress_line, worker_lines
from trocar.analysis.ranking import finalists, pareto_front, ranked, winner
from trocar.analysis.ties import find_ties
from trocar.analysis.verdict import (
    act_line,
    space_change_lines,
    state_text,
    tally,
    trials_text,
    verdict,
)
from trocar.reporting import charts
from trocar.reporting.ablation import AblationOptions, ablation
from trocar.reporting.effects import FALSE_FINDINGS, FEWEST_TRIALS, analyses
from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.store.pulse import Pulse
from trocar.store.record import Record
from trocar.store.requests import waiting
from trocar.store.trial import Trial
from trocar.text import breach_text, brief, duration, latex_table, markdown_table, number
from trocar.tracking.elsewhere import CopiedSweep
from trocar_spaces.space import TRAINING_KEYS
from trocar_spaces.syntax import dump_yaml
from trocar_spaces.tree import dimensions
from trocar_trainables import Table
from trocar_trainables.illustrations import Illustration, Picture, read_illustrations

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("trocar.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {each.__name__: each for each in (number, duration, brief)}
_TEMPLATES.tests["picture"] = lambda item: isinstance(item, Picture)
_TEMPLATES.globals |= {
    "false_findings": FALSE_FINDINGS,
    "fewest_trials": FEWEST_TRIALS,
    **{each.__name__: each for each in (value_text, breach_text, state_text, trials_text)},
    **{each.__name__: each for each in (act_line, progress_line, worker_lines)},
}


def fill(template: str, live: bool = False, **values: Any) -> str:
    """A `live` page has buttons and links, and keeps itself current."""
    return _TEMPLATES.get_template(template).render(live=live, **values)


def render(
    records: Sequence[Record],
    home: Home,
    options: AblationOptions | None = None,
    stores: Sequence[SweepStore] = (),
) -> str:
    """`stores` are those of the records. Left out, they are the home's."""
    stores = stores or [home.sweep(record.space.name) for record in records]
    sweeps = [details(*each, options) for each in zip(records, stores, strict=True)]
    # Only sweeps with the same objective, defined in the same way, share a table or an axis.
    groups: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for record, sweep in zip(records, sweeps, strict=True):
        groups.setdefault((record.goal.objective, record.header.metrics_version), []).append(sweep)
    definitions = Counter(objective for objective, _ in groups)
    return fill(
        "report.html",
        made=datetime.now().astimezone().strftime("%Y-%m-%d at %H:%M %Z"),
        sweeps=sweeps,
        groups=[
            (*key, group, len(group) > 1 and charts.progress([sweep["record"] for sweep in group]))
            for key, group in groups.items()
        ],
        redefined=[objective for objective, count in definitions.items() if count > 1],
        same_data=len({record.header.fingerprint for record in records}) == 1,
    )


def table_texts(table: Table) -> dict[str, str]:
    """The table as Markdown and as LaTeX, by file extension."""
    rows = [[str(cell) for cell in row] for row in table.rows]
    return {"md": markdown_table(table.columns, rows), "tex": latex_table(table.columns, rows)}


def summary(record: Record, store: SweepStore) -> dict[str, Any]:
    """What `summary.html` shows. It is quick to work out."""
    return {
        "record": record,
        "best": winner(record),
        "finalists": finalists(record),
        "verdict": verdict(record),
        "tally": tally(record),
        "data": describe_data(record.space),
        "progress": progress(record, Pulse.read(record, store)),
        "waiting": len(waiting(record, store)),
    }


def details(record: Record, store: SweepStore, options: AblationOptions | None) -> dict[str, Any]:
    """The summary, and what `sweep.html` shows."""
    goal, best = record.goal, winner(record)
    leaders = ranked(record.searched, goal)
    epochs = sum(trial.epochs for trial in record.searched)
    stopped = [trial for trial in record.searched if record.state(trial) == "stopped"]
    # A script may end before `budget.epochs`.
    lengths = (trial.epochs for trial in record.searched if record.state(trial) == "completed")
    full = max(lengths, default=record.space.budget.epochs)
    spared = {trial: max(0, full - trial.epochs) for trial in stopped}
    grid, outcome = ablation(record, options), find_ties(record)
    has_completed = any(record.state(trial) == "completed" for trial in leaders)
    failures = defaultdict[str, list[Trial]](list)
    for trial in record.trials:
        if trial.failure:
            failures[trial.failure.cause].append(trial)
    return summary(record, store) | {
        "name": record.space.name,
        "goal": goal,
        "failures": failures,
        "ties": outcome,
        "on_top": [outcome.leader, *outcome.tied] if outcome else [],
        "changes": _software_changes(record),
        "space_notes": [*space_change_lines(record), *edge_lines(record)],
        "trials": [*leaders, *(trial for trial in record.searched if not trial.scored)],
        "repeats": record.repeats,
        "dimensions": [
            node
            for node, _ in dimensions(record.space.tree)
            if any(node.name in trial.choices for trial in record.trials)
        ],
        "epochs": epochs,
        "seconds": training_seconds(record),
        "spared_epochs": sum(spared.values()),
        "spared_seconds": sum(n * t.seconds / t.epochs for t, n in spared.items() if t.epochs),
        "best_so_far": has_completed and charts.progress([record]),
        "curves": leaders and charts.learning_curves(record),
        "analyses": [
            (found, charts.scores_by_parameter(found, goal.objective)) for found in analyses(record)
        ],
        "front": pareto_front(record) if len(goal.directions) > 1 else [],
        "trade_offs": [charts.trade_off(record, other) for other in goal.metrics[1:] if leaders],
        "ablation": grid and (grid, table_texts(grid)),
        "space": dump_yaml({k: v for k, v in record.header.space.items() if k != "code"}),
        "reproduction": best and _reproduction(record, best),
        "illustrations": _illustrations(record, store),
    }


def _reproduction(record: Record, trial: Trial) -> str:
    """A space that trains this one configuration again, with its seed, as YAML."""
    stored, params = record.header.space, record.resolved(trial)
    kept = {key: value for key, value in stored.items() if key in TRAINING_KEYS - {"constraints"}}
    once = {"budget": {"trials": 1, "epochs": record.space.budget.epochs}}
    return dump_yaml(
        kept | once | {"search": {"seed": trial.seed}, "params": record.with_versions(params)}
    )


def _illustrations(record: Record, store: SweepStore) -> list[Illustration]:
    """What the pipeline's `illustrate` wrote about the winner's best epoch."""
    if best := winner(record):
        if isinstance(store, CopiedSweep):
            return store.illustrations(best, best.best_epoch(record.goal))
        checkpoints = record.checkpoints(store, best)
        # A running sweep may replace the checkpoint at any moment.
        with suppress(FileNotFoundError):
            if pictures := checkpoints.pictures(best.best_epoch(record.goal)):
                return read_illustrations(pictures)
    return []


def _software_changes(record: Record) -> list[str]:
    """A sentence for each change of libraries or files that has trained trials on both sides."""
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
