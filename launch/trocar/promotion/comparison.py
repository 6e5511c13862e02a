"""Comparing a challenger with the champion, on test videos that neither has seen."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from trocar.promotion.gate import FEWEST_VIDEOS, Gate, Verdict, differences_without_video
from trocar.promotion.scoring import Scorer, on_test
from trocar.promotion.videos import scored_names, scored_videos, used_test_videos
from trocar.tracking.entries import LONGEST_TEXT
from trocar.tracking.models.folder import ModelFolder
from trocar.tracking.models.registry import Registry
from trocar.tracking.versions import Version
from trocar_trainables import Evaluation, InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Video
from trocar_trainables.wording import counted

_log = logging.getLogger(__name__)

_MET = "trocar.met."
"""A champion has a tag for each challenger that it has met.

The key is this prefix and the hash of the challenger's export. The value lists the videos' ids.
"""
_ID_LENGTH = 8


class _IncomparableError(Exception):
    """The models cannot be compared. The message goes on the card, so it names no video or path."""


@dataclass(frozen=True)
class Comparison:
    """A challenger's comparison with the champion of the same name."""

    registry: Registry
    scorer: Scorer
    gate: Gate
    champion: Version
    challenger: ModelFolder
    listed: list[Video]
    """The data's videos, if the pipeline lists them."""
    used: set[str]
    """The test videos that the challenger was trained or validated on."""
    scratch: Path

    def run(self, test: Evaluation | None, metric: str) -> Verdict:
        """Decide, given the challenger's `test` scores and the `metric`'s name in validation."""
        try:
            return self._judge(test, metric)
        except _IncomparableError as error:
            return Verdict(False, f"Cannot compare: {error}")

    def _judge(self, test: Evaluation | None, metric: str) -> Verdict:
        champion, name = self._fetch_champion(), on_test(metric)
        if test is None or name not in test.metrics:
            raise _IncomparableError(
                f"the data has no test videos with a {name}, and the validation videos chose the "
                f"challenger. Give it a test split of at least {FEWEST_VIDEOS} videos that neither "
                "model was trained or validated on."
            )
        used = self.used | used_test_videos(
            "champion", champion, self.scorer.home, self.listed, test
        )
        ours = self.scorer.test(self.challenger.export, used) if used else test
        if ours is None or name not in ours.metrics or used & scored_names(ours):
            raise _IncomparableError(
                f"one of the models was trained or validated on {counted(len(used), 'test video')}"
                f". Give the data a test split of at least {FEWEST_VIDEOS} others."
            )
        theirs = self._score_champion(champion, used, name)
        sign = 1 if self.scorer.record.space.direction(metric) == "max" else -1
        if differences_without_video(ours, theirs, name) is None:
            verdict, note = self.gate.judge(ours, theirs, name, sign), ""
        else:
            attempt = self._count_challenger(ours)
            verdict = self.gate.judge(ours, theirs, name, sign, attempt)
            note = f" The champion has met {counted(attempt, 'challenger')} on these videos."
        if used:
            note += f" Left out: {counted(len(used), 'video')} that trained or chose a model."
        return replace(verdict, reason=verdict.reason + note)

    def _fetch_champion(self) -> ModelFolder:
        try:
            folder = self.registry.download(self.champion.source, self.scratch / "champion")
        except InputError as error:
            _log.info(f"Error: {error}")
            raise _IncomparableError("the champion cannot be fetched.") from None
        champion = ModelFolder.of(folder)
        pipeline = self.challenger.pipeline_name
        if champion is None or champion.is_logged or champion.pipeline_name != pipeline:
            raise _IncomparableError("the champion comes from another pipeline.")
        ours, theirs = (ModelInfo.read(each.export).classes for each in (self.challenger, champion))
        by_name = self.scorer.exporting.classes_by_name
        if ours != theirs and not (by_name and set(ours) == set(theirs)):
            differing = ", ".join(sorted(set(ours) ^ set(theirs))) or "in their order"
            raise _IncomparableError(f"the models' classes differ ({differing}).")
        return champion

    def _score_champion(self, champion: ModelFolder, left_out: set[str], metric: str) -> Evaluation:
        try:
            theirs = self.scorer.test(champion.export, left_out)
        except Exception as error:
            # A champion that no longer runs must not stand in the way of --force.
            _log.info(f"The champion fails: {error}")
            raise _IncomparableError("the champion fails on this data.") from None
        if theirs is None or metric not in theirs.metrics:
            raise _IncomparableError(f"the champion has no {metric}.")
        return theirs

    def _count_challenger(self, scored: Evaluation) -> int:
        """Tag the champion with this challenger, and count its challengers on any of these videos.

        A model that is promoted twice counts once, since it gives the same scores.
        """
        videos = [video.frames for video in scored_videos(scored)]
        present = {digest[:_ID_LENGTH] for digests in videos for digest in digests}
        met = {k: v.split() for k, v in self.champion.tags.items() if k.startswith(_MET)}
        own = _MET + self.challenger.content
        # One frame stands for each video.
        ids = sorted({*met.pop(own, ()), *(digests[0][:_ID_LENGTH] for digests in videos)})
        text = " ".join(ids[: LONGEST_TEXT // (_ID_LENGTH + 1)])
        self.registry.set_tags(self.champion, {own: text})
        return 1 + sum(not present.isdisjoint(earlier) for earlier in met.values())
