"""Registering a sweep's winner, and making it the champion if it has earned that."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from trocar.engine.inspection import inspect_data
from trocar.home import Home, HomePath
from trocar.promotion.candidate import Candidate
from trocar.promotion.card import on_test, score_line, write_card
from trocar.promotion.gate import Gate, Verdict, interval, obstacle
from trocar.promotion.packaging import Unwrapped, promotable, rehearse, wrap
from trocar.promotion.registry import CHAMPION, LONGEST_TEXT, Registry, checked
from trocar.summary import command
from trocar.terminal import say
from trocar.tracking.entries import legal_name
from trocar.tracking.mirror import sync
from trocar_trainables import Evaluation, InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Split
from trocar_trainables.recipe import best_device


@dataclass(frozen=True)
class Promotion:
    version: int
    is_champion: bool
    """False if the gate refused, and the version is the `challenger`."""
    reason: str


def promote(
    sweep: str,
    name: str,
    *,
    trial: int | None = None,
    ensemble: bool = False,
    force: bool = False,
    confidence: float = Gate.confidence,
    margin: float = Gate.margin,
    home: HomePath = None,
) -> Promotion:
    """Register a sweep's winner under `name`, and put it to the gate against the champion."""
    place = Home.at(home)
    checked(name)
    candidate = Candidate.pick(place, sweep, trial, ensemble)
    registry = Registry(place)
    sync(sweep, home=home, tell=say)
    say(f"Promoting {candidate.describe()}.")
    for member in candidate.trials:
        if (state := candidate.record.state(member)) != "completed":
            say(f"Trial {member.number} is {state}, and has not been trained to full length.")
    if not candidate.record.header.finished:
        say("The sweep has not finished, and may yet find a better one.")
    with registry.changing(), tempfile.TemporaryDirectory() as scratch:
        promotion = _Promoter(registry, candidate, name, Path(scratch)).run(
            Gate(confidence, margin), force
        )
    if promotion.is_champion:
        say(f"Version {promotion.version} is the champion of {name}.")
        say(f"Next: {command(place, 'predict', name, 'INPUT', '--out', 'predictions')}")
    else:
        say(f"Refused. Version {promotion.version} is the challenger; --force overrides the gate.")
    return promotion


class _Promoter:
    def __init__(self, registry: Registry, candidate: Candidate, name: str, scratch: Path) -> None:
        self._registry = registry
        self._candidate, self._name, self._scratch = candidate, name, scratch
        self._space = candidate.record.space

    def run(self, gate: Gate, force: bool) -> Promotion:
        champion = self._registry.alias(self._name, CHAMPION)
        alike = self._registry.versions_tagged(self._name, "trocar.origin", self._candidate.origin)
        version = next(iter(alike), None)
        if version and champion and version.version == champion.version:
            return Promotion(int(version.version), True, "It is the champion already.")
        self._require_same_data()
        export = self._candidate.export(self._registry, self._scratch)
        validation = self._evaluate(export, "val")
        if validation is None:
            raise InputError(f"{self._space.pipeline}.evaluate gave no validation scores.")
        metric = self._metric(validation)
        verdict = Verdict(True, "It is the first champion, so there was nothing to compare.")
        if champion:
            verdict = self._compare(gate, export, validation, metric, champion)
        forced = force and not verdict.passed
        decision = verdict.reason + " Promoted all the same, with --force." * forced
        say(decision)
        # Only now, so that the test split has no say in the verdict.
        test = self._evaluate(export, "test")
        tags = self._tags(validation, test, metric)
        tags["trocar.gate"] = "forced" if forced else "passed" if verdict.passed else "refused"
        tags["trocar.gate_reason"] = decision[:LONGEST_TEXT]
        card = write_card(self._name, self._candidate, decision, metric, validation, test)
        tags |= {"trocar.forced": "yes"} if forced else {}
        was_champion = version is not None and version.tags.get("trocar.gate") != "refused"
        # A former champion that loses now keeps the record of how it once won.
        if version is None or verdict.passed or force or not was_champion:
            version = self._register(version, export, card, tags)
        if verdict.passed or force:
            self._registry.crown(version, champion)
        else:
            self._registry.set_challenger(version)
        return Promotion(int(version.version), verdict.passed or force, decision)

    def _require_same_data(self) -> None:
        summary = inspect_data(self._space, self._candidate.home)
        if (summary and summary.fingerprint) != self._candidate.record.header.fingerprint:
            raise InputError(
                f"the data has changed since {self._space.name} ran, so its validation frames may "
                "have been trained on. Restore the data, or sweep again under another name."
            )

    def _evaluate(self, export: Path, split: Split) -> Evaluation | None:
        recipe = self._space.recipe({}, self._space.search.seed, self._candidate.home.cache)
        return promotable(self._space.pipeline).evaluate(
            export, recipe.context(best_device()), split
        )

    def _metric(self, validation: Evaluation) -> str:
        """The objective, unless it is one that only training yields, such as a loss."""
        for metric in (*self._space.objective, *self._space.pipeline_class().metrics):
            if metric in validation.metrics:
                return metric
        raise InputError(f"{self._space.pipeline}.evaluate gave none of the pipeline's metrics.")

    def _compare(
        self, gate: Gate, export: Path, validation: Evaluation, metric: str, champion: ModelVersion
    ) -> Verdict:
        rival = Unwrapped.of(
            self._registry.download(str(champion.source), self._scratch / "champion")
        )
        if rival is None or rival.pipeline_name != self._space.pipeline:
            return Verdict(False, "Cannot compare: the champion comes from another pipeline.")
        if found := obstacle(ModelInfo.read(export), ModelInfo.read(rival.export), validation):
            return found
        try:
            theirs = self._evaluate(rival.export, "val")
        except InputError as error:
            return Verdict(False, f"Cannot compare: {error}")
        if theirs is None or metric not in theirs.metrics:
            return Verdict(False, f"Cannot compare: the champion has no {metric}.")
        return gate.judge(
            validation, theirs, metric, 1 if self._space.direction(metric) == "max" else -1
        )

    def _tags(self, validation: Evaluation, test: Evaluation | None, metric: str) -> dict[str, str]:
        candidate = self._candidate
        tags = {
            "trocar.origin": candidate.origin,
            "trocar.sweep": self._space.name,
            "trocar.trial": ",".join(str(trial.number) for trial in candidate.trials),
            "trocar.confirmed": "yes" if candidate.is_confirmed else "no: one seed",
            "trocar.data_fingerprint": candidate.record.header.fingerprint or "unknown",
        }
        for evaluation, name in ((validation, metric), (test, on_test(metric))):
            if evaluation and name in evaluation.metrics:
                say(score_line(evaluation, name))
                tags[legal_name(name)] = str(evaluation.metrics[name])
                if bounds := interval(evaluation, name):
                    tags[legal_name(f"{name}/interval")] = f"{bounds[0]} {bounds[1]}"
        return tags

    def _register(
        self, version: ModelVersion | None, export: Path, card: str, tags: dict[str, str]
    ) -> ModelVersion:
        """A version exists only once its model has been fetched back and has passed rehearsal."""
        registry = self._registry
        run_id = self._candidate.run_id(self._candidate.trials[0], registry)
        if version:
            source = str(version.source)
        else:
            wrap(export, self._space, self._scratch / "model")
            source = registry.upload(self._name, self._scratch / "model", self._space.name, run_id)
        rehearse(registry.download(source, self._scratch / "logged"))
        version = version or registry.add_version(self._name, source, run_id, tags)
        registry.set_tags(version, tags)
        registry.set_card(version, card)
        return version
