"""The model card that a version carries."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from trocar.analysis.naming import describe_data
from trocar.promotion.candidate import Candidate
from trocar.promotion.gate import interval
from trocar.promotion.scoring import on_test
from trocar.text import markdown_table, markdown_text, number
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import Evaluation


def _without_folders(value: Any) -> Any:
    """Shorten each absolute path to its last part, since folders' names can identify people."""
    if isinstance(value, dict):
        return {key: _without_folders(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and value.startswith("/") else value


def score_line(evaluation: Evaluation, metric: str) -> str:
    """A score with its interval, and its floor where the pipeline gives one."""
    line = f"{metric} {number(evaluation.metrics[metric])}"
    if bounds := interval(evaluation, metric):
        line += f" (95% interval over videos: {number(bounds[0])} to {number(bounds[1])})"
    else:
        line += " (too few videos for an interval)"
    if (floor := evaluation.metrics.get(f"{metric}/floor")) is not None:
        line += f", against {number(floor)} for a constant answer"
    return line


def validation_line(candidate: Candidate, validation: Evaluation, metric: str) -> str:
    """The validation score, and why it cannot be taken at face value."""
    if candidate.finalist:
        return (
            f"{metric} {number(validation.metrics[metric])}, the mean over "
            f"{len(candidate.finalist.repeats)} folds. These chose it, so this flatters it."
        )
    return score_line(validation, metric) + ". It was chosen on these frames, so this flatters it."


def missed_lines(validation: Evaluation, test: Evaluation | None) -> list[str]:
    """A sentence on the classes that score 0, to the card's three decimals, on every split."""
    splits = (validation.by_class, test.by_class if test else {})
    missed = [
        name
        for name in splits[0] | splits[1]
        if not any(round(split.get(name, 0), 3) for split in splits)
    ]
    return [f"The model never finds these classes: {', '.join(missed)}."] * bool(missed)


def write_card(
    name: str,
    candidate: Candidate,
    decision: str,
    metric: str,
    validation: Evaluation,
    test: Evaluation | None,
) -> str:
    """The card in Markdown. `decision` is the gate's, and `metric` the one that it judged by."""
    record = candidate.record
    scores = [validation_line(candidate, validation, metric)]
    if test and on_test(metric) in test.metrics:
        scores.append(
            score_line(test, on_test(metric)) + ". These videos had no say in the search."
        )
    facts = [
        f"Source: {candidate.describe()}.",
        f"Gate: {decision}",
        *scores,
        *missed_lines(validation, test),
        f"Data: {describe_data(record.space)}.",
        f"Data fingerprint: {record.header.fingerprint or 'unknown'}.",
        *_environment_lines(candidate),
    ]
    sections = [
        f"# {markdown_text(name)}",
        "**For research only. This model is not a medical device.**",
        "\n".join(f"- {markdown_text(fact)}" for fact in facts),
    ]
    if scored := next((each for each in (validation, test) if each and each.by_class), None):
        rows = _class_rows(validation, test)
        sections += [
            f"## {markdown_text(scored.class_score)} by class",
            markdown_table(["class", "validation", "test"], rows),
        ]
    for trial in candidate.trials:
        config = {"seed": trial.seed, "params": _without_folders(record.resolved(trial))}
        # Indented rather than fenced, so that no value can end the block.
        block = "\n".join(f"    {line}" for line in dump_yaml(config).splitlines())
        sections += [f"## Configuration of trial {trial.number}", block]
    return "\n\n".join(sections) + "\n"


def _environment_lines(candidate: Candidate) -> list[str]:
    lines = []
    for trial in candidate.trials:
        for each in candidate.record.environments(trial):
            lines.append(
                f"Versions: {', '.join(' '.join(pair) for pair in each.versions.items())}."
            )
            lines += [f"Started from {pin['version']}." for pin in each.models.values()]
        # A trial is exported by the present code, so changes after its training count too.
        for index, each in enumerate(candidate.record.header.environments):
            if each.accepted and index >= min(trial.environments, default=0):
                verb = "Trained" if index <= max(trial.environments, default=0) else "Exported"
                files = ", ".join(_without_folders(each.accepted))
                lines.append(f"{verb} after a change to {files}, accepted as changing no result.")
    return list(dict.fromkeys(lines))


def _class_rows(validation: Evaluation, test: Evaluation | None) -> Iterable[Sequence[str]]:
    splits = (validation.by_class, test.by_class if test else {})
    for name in splits[0] | splits[1]:
        yield [name, *(f"{split[name]:.3f}" if name in split else "" for split in splits)]
