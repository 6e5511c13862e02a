"""Scoring registered models on any labelled data, without the videos that they trained on."""

import logging
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trocar.promotion.gate import differences_without_video, interval, jackknife_margin
from trocar.promotion.videos import scored_names, scored_videos
from trocar.tracking.models.videos import Evidence, Seen, describe
from trocar_trainables import Context, Evaluation, InputError
from trocar_trainables.pipeline import Capabilities, Exporting, Split, Video

_log = logging.getLogger(__name__)


class _AllTrainedOnError(InputError):
    """A split has nothing left to score once a model's training videos are left out."""


@dataclass(frozen=True)
class SplitScores:
    """The scores on one split of one model, or of two."""

    evaluation: Evaluation
    other: Evaluation | None
    left_out: dict[str, Evidence]
    """The videos that a model trained on."""

    @property
    def videos(self) -> list[str]:
        return sorted(scored_names(self.evaluation))

    def differences(self) -> dict[str, tuple[float, tuple[float, float] | None]]:
        """For each metric: the first model's score minus the other's, and its 95% interval."""
        ours, theirs, found = self.evaluation, self.other, {}
        for name in ours.metrics:
            if theirs and name in theirs.metrics:
                gap, bounds = ours.metrics[name] - theirs.metrics[name], None
                if left_out := differences_without_video(ours, theirs, name):
                    margin = jackknife_margin(left_out, 0.975)
                    bounds = gap - margin, gap + margin
                found[name] = gap, bounds
        return found

    def as_document(self) -> dict[str, Any]:
        """What `trocar evaluate --json` prints for the split."""
        ours = self.evaluation
        document: dict[str, Any] = {
            "frames": len(ours.by_frame) or None,
            "videos": len(self.videos) or None,
            "metrics": {name: x for name, x in ours.metrics.items() if math.isfinite(x)},
            "intervals": {name: interval(ours, name) for name in ours.metrics},
            "by_class": ours.by_class,
            "left_out": sorted(self.left_out),
            "same_names": sorted(name for name, why in self.left_out.items() if why == "name"),
            "notes": list(ours.notes),
        }
        if self.other:
            document["against"] = {
                name: {"value": self.other.metrics[name], "difference": gap, "interval": bounds}
                for name, (gap, bounds) in self.differences().items()
            }
        return document


@dataclass(frozen=True)
class Evaluator:
    """Scores one export, or two on the same videos."""

    capabilities: Capabilities
    exporting: Exporting
    context: Context
    exports: Sequence[Path]
    trained: Seen
    """What any of them was trained on."""

    def run(self, split: Split | None, is_folder: bool) -> dict[str, SplitScores]:
        """The scores by split. Without a `split`, those of the splits that the data has."""
        checking = self.capabilities.checking
        if split == "all" and not checking.list_videos:
            raise InputError("--split all: this pipeline scores only val and test.")
        videos = checking.videos(self.context)
        found, skipped, seen = {}, list[str](), self.trained.among(videos)
        for name in [split] if split else self._usual_splits(videos, seen, is_folder):
            try:
                if scores := self._score(name, videos, seen):
                    found[str(name)] = scores
            except _AllTrainedOnError as error:
                skipped += error.problems
        if skipped and not found:
            raise InputError(*(f"{each} Give other data, or another --split." for each in skipped))
        for each in skipped:
            _log.warning(f"Note: {each}")
        return found

    def summary_metrics(self, evaluation: Evaluation, split: str) -> list[str]:
        """The metrics other than floors and the scores of single classes."""
        hidden = [each.replace("val/", f"{split}/", 1) for each in self.capabilities.class_metrics]
        return [
            name
            for name in evaluation.metrics
            if not any(fnmatchcase(name, pattern) for pattern in (*hidden, "*/floor"))
        ]

    def _usual_splits(
        self, videos: list[Video], seen: Container[str], is_folder: bool
    ) -> list[Split]:
        if not videos:
            return ["val", "test"]
        if videos[0].is_dealt:
            # Dealt splits mean something only if they are those that the model was trained with.
            training = [video.name for video in videos if video.split == "train"]
            if is_folder or not training or not all(name in seen for name in training):
                return ["all"]
        return ["val", "test"] if any(video.split != "train" for video in videos) else ["all"]

    def _score(
        self, split: Split, videos: list[Video], seen: dict[str, Evidence]
    ) -> SplitScores | None:
        # Where the videos are listed, those that were trained on need not be scored to be known.
        own = (video.name for video in videos if split in ("all", video.split))
        left_out = {name: seen[name] for name in own if name in seen}
        ours = self._evaluate(self.exports[0], split, left_out)
        if ours and (further := self.trained.among(scored_videos(ours))):
            left_out |= further
            ours = self._evaluate(self.exports[0], split, left_out)
        if left_out and (ours is None or left_out.keys() & scored_names(ours)):
            raise _AllTrainedOnError(
                f"the {split} split cannot be scored without the videos that the model trained "
                f"on: {describe(left_out)}."
            )
        if ours is None:
            return None
        other = self._evaluate(self.exports[1], split, left_out) if self.exports[1:] else None
        return SplitScores(ours, other, left_out)

    def _evaluate(self, export: Path, split: Split, left_out: Iterable[str]) -> Evaluation | None:
        context = replace(self.context, left_out=frozenset(left_out))
        return self.exporting.evaluate(export, context, split)
