"""Registering a sweep's winner, and making it the champion if it passes the gate."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from trocar.errors import RunError
from trocar.promotion.candidate import Candidate
from trocar.promotion.card import Card
from trocar.promotion.checkpoints import run_id
from trocar.promotion.comparison import Comparison
from trocar.promotion.gate import Gate, Verdict
from trocar.promotion.scoring import Scorer
from trocar.promotion.videos import remember_videos, scored_names, scored_videos, used_test_videos
from trocar.tracking.entries import LONGEST_TEXT
from trocar.tracking.models.folder import ModelFolder, hash_export
from trocar.tracking.models.packaging import (
    check_loading,
    copy_logged,
    write_model,
)
from trocar.tracking.models.registry import Registry
from trocar.tracking.models.videos import Seen
from trocar.tracking.versions import CHAMPION, ORIGIN, Version
from trocar_trainables import Evaluation
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Video

_log = logging.getLogger(__name__)

_CONTENT = "trocar.content"
"""A version's tag: the hash of its export."""
_FIRST = Verdict(True, "It is the first champion, so there was nothing to compare.")


@dataclass(frozen=True)
class _Stored:
    """A model in MLflow, and its files as fetched from there."""

    source: str
    model: ModelFolder
    version: Version | None
    """None until it is registered."""


@dataclass(frozen=True)
class Promotion:
    """What `trocar.promote` did."""

    version: int
    """The number under which the model is registered."""
    is_champion: bool
    """False if the gate refused, and the version is the `challenger`."""
    reason: str
    """The gate's decision in words."""


class Promoter:
    """One promotion of a candidate under a model's name. `scratch` is an empty folder."""

    def __init__(self, registry: Registry, candidate: Candidate, name: str, scratch: Path) -> None:
        self._registry, self._candidate = registry, candidate
        self._name, self._scratch = name, scratch
        self._space = candidate.record.space
        self._scorer = Scorer(candidate.record, candidate.home)

    def run(self, gate: Gate, force: bool) -> Promotion:
        """Export, store, judge and register the candidate, and give it an alias.

        The gate scores the files as fetched back from MLflow, since those are what users get.
        """
        registry = self._registry
        champion = registry.alias(self._name, CHAMPION)
        stored, validation = self._prepare()
        version = stored.version
        if version and champion and version.number == champion.number:
            return Promotion(version.number, True, "It is the champion already.")
        card, verdict = self._judge(stored.model, validation, champion, gate)
        forced = force and not verdict.passed
        decision = verdict.reason + " Promoted all the same, with --force." * forced
        for line in (decision, card.validation_line(), *card.test_lines()):
            _log.info(line)
        for line in card.missed_lines():
            _log.warning(line)
        tags = card.tags() | {
            _CONTENT: stored.model.content,
            "trocar.gate": "forced" if forced else "passed" if verdict.passed else "refused",
            "trocar.gate_reason": decision[:LONGEST_TEXT],
            **({"trocar.forced": "yes"} if forced else {}),
        }
        was_champion = version is not None and version.tags.get("trocar.gate") != "refused"
        metrics = validation.metrics | (card.test.metrics if card.test else {})
        version = version or registry.add_version(self._name, stored.source, tags, metrics)
        # A former champion that loses now keeps the record of how it once won.
        if verdict.passed or force or not was_champion or not version.card:
            registry.set_tags(version, tags)
            registry.set_card(version, card.markdown(self._name, decision))
        registry.link_from_run(version)
        if verdict.passed or force:
            registry.replace_champion(version, champion)
        else:
            registry.set_challenger(version)
        return Promotion(version.number, verdict.passed or force, decision)

    @cached_property
    def _listed(self) -> list[Video]:
        return self._scorer.videos()

    def _prepare(self) -> tuple[_Stored, Evaluation]:
        """The model in MLflow, and its validation scores."""
        export, validation = self._candidate.export(self._registry, self._scratch)
        content, folder = hash_export(export), self._scratch / "model"
        stored = self._find_stored(content, lambda old: self._is_same(old, export, validation))
        if stored is None:
            write_model(export, self._space, Seen.of(scored_videos(validation)).frames, folder)
            stored = self._store(folder, content)
        remember_videos(self._candidate, stored.model, self._listed, validation)
        return stored, validation

    def _judge(
        self, model: ModelFolder, validation: Evaluation, champion: Version | None, gate: Gate
    ) -> tuple[Card, Verdict]:
        _log.info("Checking that it loads without trocar, and scoring it on any test videos.")
        check_loading(model.folder)
        metric, test = self._scorer.metric(validation), self._scorer.test(model.export)
        home, role = self._candidate.home, "challenger" if champion else "model"
        used = used_test_videos(role, model, home, self._listed, test) if test else set()
        verdict = _FIRST
        if champion:
            verdict = Comparison(
                self._registry,
                self._scorer,
                gate,
                champion,
                model,
                self._listed,
                used,
                self._scratch,
            ).run(test, metric)
        if used:
            # The scores that the version carries must not rest on those videos either.
            test = self._scorer.test(model.export, used)
            test = test if test and used.isdisjoint(scored_names(test)) else None
        return Card(self._candidate, metric, validation, test), verdict

    def _store(self, folder: Path, content: str) -> _Stored:
        candidate, registry = self._candidate, self._registry
        run = run_id(candidate.store, candidate.trials[0], registry)
        source = registry.upload(self._name, folder, self._space.name, run, candidate.params())
        model = self._fetch(source)
        if model is None or model.content != content:
            raise RunError("MLflow gave back other files than it was sent, so no alias has moved.")
        return _Stored(source, model, None)

    def _find_stored(self, content: str, is_same: Callable[[Path], bool]) -> _Stored | None:
        """The version that holds this model already, if any: found by tag, checked by content."""
        for tag, value in ((_CONTENT, content), (ORIGIN, self._candidate.origin)):
            for version in self._registry.versions_tagged(self._name, tag, value):
                # A version that is damaged or no longer runs does not hold it.
                with suppress(Exception):
                    model = self._fetch(version.source)
                    if model and (model.content == content or is_same(model.export)):
                        return _Stored(version.source, model, version)
        return None

    def _is_same(self, stored: Path, export: Path, validation: Evaluation) -> bool:
        """Whether two exports whose bytes differ, by a date or a format, are the same model."""
        if not self._scorer.exporting.identified_by_probe and (
            hash_export(stored, "*.py") != hash_export(export, "*.py")
        ):
            return False
        before, now = ModelInfo.read(stored), ModelInfo.read(export)
        if before.classes != now.classes or len(before.probe) != len(now.probe):
            return False
        return np.allclose(before.probe, now.probe, 1e-4, 1e-4) and not (
            self._scorer.first_difference(
                self._scorer.validate(stored), validation.metrics, self._candidate.trials
            )
        )

    def _fetch(self, source: str) -> ModelFolder | None:
        into = Path(tempfile.mkdtemp(dir=self._scratch), "model")
        return ModelFolder.of(self._registry.download(source, into))


class ScriptPromoter(Promoter):
    """For a model that a script has logged, which trocar can neither export nor score."""

    def _prepare(self) -> tuple[_Stored, Evaluation]:
        candidate, folder = self._candidate, self._scratch / "model"
        assert candidate.logged
        if isinstance(logged := candidate.logged.folder, str):
            logged = self._registry.download(logged, self._scratch / "logged")
        content = copy_logged(logged, self._space, folder).content
        stored = self._find_stored(content, lambda old: False) or self._store(folder, content)
        return stored, Evaluation(dict(candidate.trials[0].best_metrics(candidate.record.goal)))

    def _judge(
        self, model: ModelFolder, validation: Evaluation, champion: Version | None, gate: Gate
    ) -> tuple[Card, Verdict]:
        try:
            check_loading(model.folder)
        except RunError as error:
            # Only a note, since a command may have run with other libraries than are here.
            cause = str(error).splitlines()[-1].rstrip(".")
            _log.warning(
                f"Note: the model does not load here by itself: {cause}. If it "
                "needs your modules, give them to log_model as `code_paths`."
            )
        card = Card(self._candidate, self._candidate.record.goal.objective, validation, None)
        untested = Verdict(False, "Cannot compare: a model that a script logged has no test score.")
        return card, untested if champion else _FIRST
