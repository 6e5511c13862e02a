"""Whether a model has seen a video: by its pictures, by its name, or by a video that it continues.

A model holds digests of frames. Names could identify patients, so the home keeps those.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trocar.storage.home import Home
from trocar_trainables.common.recognition import KnownFrames
from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Video

Use = Literal["trained", "validated"]
Evidence = Literal["pictures", "name", "operation"]
_BECAUSE: dict[Evidence, str] = {
    "pictures": "",
    "name": " (by its name alone; rename it if it is another video)",
    "operation": " (another part of its operation)",
}


@dataclass(frozen=True)
class Seen:
    """What is known of the videos that a model was trained on, or of those that chose it."""

    frames: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()

    @staticmethod
    def of(videos: Sequence[Video]) -> "Seen":
        return Seen(
            frozenset(digest for video in videos for digest in video.frames),
            frozenset(name for video in videos for name in (video.name, video.operation)),
        )

    @staticmethod
    def in_training(export: Path, content: str, home: Home) -> "Seen":
        """`content` is the export's hash."""
        info, names = ModelInfo.read(export), remembered(home, content, "trained")
        return Seen(frozenset(info.trained_frames), names.union(info.trained_videos))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(self.frames | other.frames, self.names | other.names)

    def among(self, videos: Sequence[Video]) -> dict[str, Evidence]:
        """The names of those that were seen, each with what shows that.

        A video may be listed twice. One part of an operation is evidence for all its parts.
        """
        known, names = KnownFrames(self.frames), {name.casefold() for name in self.names}
        frames: dict[str, set[str]] = defaultdict(set)
        for video in videos:
            frames[video.name].update(video.frames)
        found: dict[str, Evidence] = {}
        for name, own in frames.items():
            if known.has_any(own):
                found[name] = "pictures"
            elif name.casefold() in names:
                found[name] = "name"
        names |= {video.operation.casefold() for video in videos if video.name in found}
        for video in videos:
            if video.operation.casefold() in names:
                found.setdefault(video.name, "operation")
        return found


def describe(found: Mapping[str, Evidence]) -> str:
    return ", ".join(name + _BECAUSE[found[name]] for name in sorted(found))


def remember(home: Home, content: str, use: Use, names: Iterable[str]) -> None:
    """Add to the names that the home keeps for the export with this hash."""
    known = remembered(home, content, use)
    if (both := known.union(names)) != known:
        home.video_names.write(_key(content, use), json.dumps(sorted(both)).encode())


def remembered(home: Home, content: str, use: Use) -> frozenset[str]:
    """Empty for a model that was promoted from another home."""
    return frozenset(json.loads(home.video_names.read(_key(content, use)) or b"[]"))


def _key(content: str, use: Use) -> str:
    return f"{content}{'-validated' * (use == 'validated')}.json"
