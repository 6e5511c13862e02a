"""The model card that a version carries."""

from collections.abc import Iterable, Sequence

from trocar.markup import markdown_table, markdown_text
from trocar.promotion.candidate import Candidate
from trocar.promotion.gate import interval
from trocar.values import number
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import Evaluation


def on_test(metric: str) -> str:
    return metric.replace("val/", "test/", 1)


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


def write_card(
    name: str,
    candidate: Candidate,
    decision: str,
    metric: str,
    validation: Evaluation,
    test: Evaluation | None,
) -> str:
    record = candidate.record
    scores = [
        score_line(validation, metric) + ". It was chosen on these frames, so this flatters it."
    ]
    if test and on_test(metric) in test.metrics:
        scores.append(score_line(test, on_test(metric)) + ".")
    facts = [
        f"Source: {candidate.describe()}.",
        f"Gate: {decision}",
        *scores,
        f"Data fingerprint: {record.header.fingerprint or 'unknown'}.",
        f"Versions: {', '.join(' '.join(pair) for pair in record.header.versions.items())}.",
    ]
    sections = [
        f"# {markdown_text(name)}",
        "**For research only. This model is not a medical device.**",
        "\n".join(f"- {markdown_text(fact)}" for fact in facts),
    ]
    if validation.by_class:
        rows = _class_rows(validation, test)
        sections += ["## Scores by class", markdown_table(["class", "validation", "test"], rows)]
    for trial in candidate.trials:
        config = {"seed": trial.seed, "params": record.space.resolve(trial.params)}
        # Indented rather than fenced, so that no value can end the block.
        block = "\n".join(f"    {line}" for line in dump_yaml(config).splitlines())
        sections += [f"## Configuration of trial {trial.number}", block]
    return "\n\n".join(sections) + "\n"


def _class_rows(validation: Evaluation, test: Evaluation | None) -> Iterable[Sequence[str]]:
    splits = (validation.by_class, test.by_class if test else {})
    for name in splits[0] | splits[1]:
        yield [name, *(f"{split[name]:.3f}" if name in split else "" for split in splits)]
