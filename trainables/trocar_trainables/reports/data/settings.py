"""A space's `data`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, field_validator, model_validator

from trocar_trainables.pipeline import SPLITS
from trocar_trainables.settings import Settings
from trocar_trainables.wording import suggest

DOMAINS = ("source", "target")

Place = tuple[str, str, str]
"""A sequence's domain, split and name."""


class Domain(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    folder: str | None = None
    """Relative to the root. Left out, it is the domain's name."""
    train: list[str] = []
    """Sequences. `3` stands for the folder `3` or `seq_3`, and in CholecT50 for `VID03`."""
    val: list[str] = []
    test: list[str] = []

    @property
    def lists_sequences(self) -> bool:
        return bool(self.train or self.val or self.test)


class ReportsData(Settings):
    format: Literal["frames", "cholect50", "table", "precomputed", "synthetic"] = "frames"
    root: Path | None = None
    table: str = "captions.csv"
    """The `table` format's file, relative to the root."""
    source: Domain = Domain()
    target: Domain = Domain()
    """Without one, there is no adaptation."""
    instruments: list[str] = []
    """As captions name them. Left out, they are the annotations' classes."""
    boxes: bool = True
    """Whether the annotations' boxes are read."""
    fps: PositiveFloat | None = None
    """How much the number in a frame's name rises in a second, where the format does not say."""
    synthetic_frames: int = Field(24, ge=2, le=1000)
    """The length of each drawn sequence."""
    official_meteor: bool = False

    @field_validator("target", mode="before")
    @classmethod
    def _null_is_none(cls, given: Any) -> Any:
        return {} if given is None else given

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        problems = []
        if self.format == "synthetic" and self.root:
            problems.append("the synthetic format reads no root. Remove it, or set format: frames.")
        if self.format != "synthetic" and not self.root:
            problems.append("root is required. Set it in the space, or add data.root=FOLDER.")
        for name in DOMAINS:
            domain: Domain = getattr(self, name)
            is_given = name == "source" or domain.lists_sequences or domain.folder
            if self.format in ("precomputed", "synthetic"):
                if domain.lists_sequences:
                    problems.append(
                        f"the {self.format} format has its own splits. Remove the lists of {name}."
                    )
            elif is_given and not (domain.train and domain.val):
                problems.append(f"list the sequences of {name}.train and of {name}.val.")
            if domain.folder and self.format in ("cholect50", "table"):
                problems.append(f"the {self.format} format has no {name}.folder. Remove it.")
        if problems:
            raise ValueError(" ".join(problems))
        return self

    def folder(self, domain: str) -> str:
        return str(getattr(self, domain).folder or domain).replace("\\", "/")

    def listed(self) -> Iterator[Place]:
        for domain in DOMAINS:
            for split in SPLITS:
                for name in getattr(getattr(self, domain), split):
                    yield domain, split, name

    def find_videos(
        self, videos: Iterable[str], key: Callable[[str], str], problems: list[str]
    ) -> Iterator[Place]:
        """The listed ones among `videos`. `key` is the same for all ways to write one's name."""
        known, listed = {key(video): video for video in videos}, dict[str, str]()
        for domain, split, name in self.listed():
            place = f"data.{domain}.{split}"
            if (video := known.get(key(name))) is None:
                hint = suggest(name, list(known.values())[:100])
                problems.append(f"{place}: {self.root} has no video {name!r}: {hint}")
            elif video in listed:
                problems.append(
                    f"the video {video} is listed in {listed[video]} and in {place}. A video "
                    "belongs to one split: remove it from the other."
                )
            else:
                listed[video] = place
                yield domain, split, video
