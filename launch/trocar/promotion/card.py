"""What a version says of itself: its model card, and its tags."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trocar.analysis.naming import describe_data
from trocar.analysis.verdict import headline
from trocar.promotion.candidate import Candidate
from trocar.promotion.gate import interval
from trocar.promotion.scoring import on_test
from trocar.store.trial import Trial
from trocar.text import markdown_table, markdown_text, number
from trocar.tracking.entries import legal_name
from trocar.tracking.versions import ORIGIN
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import Evaluation


@dataclass(frozen=True)
class Card:
    """A candidate's source and scores. `metric` is the one that the gate judges by."""

    candidate: Candidate
    metric: str
    validation: Evaluation
    test: Evaluation | None

    def validation_line(self) -> str:
        """The validation score, and why it cannot be taken at face value."""
        if finalist := self.candidate.finalist:
            return (
                f"{self.metric} {number(self.validation.metrics[self.metric])}, the mean over "
                f"{len(finalist.repeats)} folds. These chose it, so this flatters it."
            )
        if logged := self.candidate.logged:
            trial, goal = self.candidate.trials[0], self.candidate.record.goal
            return (
                f"The script reported {self.metric} {number(trial.value(goal))} at epoch "
                f"{trial.best_epoch(goal)} of {trial.epochs}. That chose the trial, so it flatters "
                f"it. {logged.note}"
            )
        line = _score_line(self.validation, self.metric)
        return f"{line}. It was chosen on these frames, so this flatters it."

    def test_lines(self) -> list[str]:
        """The test score, if there is one."""
        name = on_test(self.metric)
        return [_score_line(self.test, name)] if self.test and name in self.test.metrics else []

    def missed_lines(self) -> list[str]:
        """A sentence on the classes that score 0, to the card's three decimals, on every split."""
        missed = [
            name
            for name, scores in self._by_class().items()
            if not any(round(score or 0, 3) for score in scores)
        ]
        return [f"The model never finds these classes: {', '.join(missed)}."] * bool(missed)

    def tags(self) -> dict[str, str]:
        candidate = self.candidate
        tags = {
            ORIGIN: candidate.origin,
            "trocar.sweep": candidate.record.space.name,
            "trocar.trial": ",".join(str(trial.number) for trial in candidate.trials),
            "trocar.confirmed": "yes" if candidate.is_confirmed else "no: one seed",
            "trocar.data_fingerprint": candidate.record.header.fingerprint or "unknown",
        }
        for evaluation, name in ((self.validation, self.metric), (self.test, on_test(self.metric))):
            if evaluation and name in evaluation.metrics:
                tags[legal_name(name)] = str(evaluation.metrics[name])
                if bounds := interval(evaluation, name):
                    tags[legal_name(f"{name}/interval")] = f"{bounds[0]} {bounds[1]}"
        return tags

    def markdown(self, name: str, decision: str) -> str:
        """The card of a version of the model `name`. `decision` is the gate's."""
        record = self.candidate.record
        facts = [
            f"Its sweep: {' '.join(headline(record))}",
            f"Source: {self.candidate.describe()}.",
            f"Gate: {decision}",
            self.validation_line(),
            *(f"{line}. These videos had no say in the search." for line in self.test_lines()),
            *self.missed_lines(),
            f"Data: {describe_data(record.space)}.",
            f"Data fingerprint: {record.header.fingerprint or 'unknown'}.",
            *_environment_lines(self.candidate),
        ]
        sections = [
            f"# {markdown_text(name)}",
            "**For research only. This model is not a medical device.**",
            "\n".join(f"- {markdown_text(fact)}" for fact in facts),
        ]
        if scored := [each for each in (self.validation, self.test) if each and each.by_class]:
            rows = [
                [label, *("" if score is None else f"{score:.3f}" for score in scores)]
                for label, scores in self._by_class().items()
            ]
            sections += [
                f"## {markdown_text(scored[0].class_score)} by class",
                markdown_table(["class", "validation", "test"], rows),
            ]
        for trial in self.candidate.trials:
            config = {"seed": trial.seed, "params": _without_folders(self._params(trial))}
            # Indented rather than fenced, so that no value can end the block.
            block = "\n".join(f"    {line}" for line in dump_yaml(config).splitlines())
            sections += [f"## Configuration of trial {trial.number}", block]
        return "\n\n".join(sections) + "\n"

    def _params(self, trial: Trial) -> dict[str, Any]:
        """Those that had an effect."""
        space, params = self.candidate.record.space, self.candidate.record.resolved(trial)
        if space.metrics or not (unused_params := space.capabilities.unused_params):
            return params
        return _without(params, unused_params(params, space.data))

    def _by_class(self) -> dict[str, list[float | None]]:
        """Each class's validation score and test score."""
        splits = (self.validation.by_class, self.test.by_class if self.test else {})
        return {name: [split.get(name) for split in splits] for name in splits[0] | splits[1]}


def _without(params: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    return {
        key: _without(value, keys, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in params.items()
        if f"{prefix}{key}" not in keys
    }


def _without_folders(value: Any) -> Any:
    """Shorten each absolute path to its last part, since folders' names can identify people."""
    if isinstance(value, dict):
        return {key: _without_folders(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and value.startswith("/") else value


def _score_line(evaluation: Evaluation, metric: str) -> str:
    """A score with its interval, and its floor where the pipeline gives one."""
    line = f"{metric} {number(evaluation.metrics[metric])}"
    if bounds := interval(evaluation, metric):
        line += f" (95% interval over videos: {number(bounds[0])} to {number(bounds[1])})"
    else:
        line += " (too few videos for an interval)"
    if (floor := evaluation.metrics.get(f"{metric}/floor")) is not None:
        line += f", against {number(floor)} for a constant answer"
    return line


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
                line = f"{verb} after a change to {files}, accepted as changing no result."
                lines += [] if candidate.logged and verb == "Exported" else [line]
    return list(dict.fromkeys(lines))
