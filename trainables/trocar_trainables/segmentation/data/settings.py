"""The `data` section of a segmentation space."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, NonNegativeFloat, model_validator

from trocar_trainables.settings import Settings

LARGEST_ID = 65_535


def parse_id(text: str) -> int:
    """A class id from its text. Raises `ValueError` for anything else."""
    # Spreadsheets and pandas write whole numbers as 3.0.
    if (whole := re.fullmatch(r"\+?([0-9]{1,5})(\.0)?", text)) and int(whole[1]) <= LARGEST_ID:
        return int(whole[1])
    raise ValueError(f"{text!r} is not an id. Give a whole number from 0 to {LARGEST_ID}.")


def parse_color(text: str) -> str:
    """`#rrggbb` from that, or from three numbers such as `255 0 0` or `(255, 0, 0)`."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return text.lower()
    parts = re.split(r"[\s,;]+", text.strip("()[] "))
    if len(parts) == 3 and all(part.isdecimal() and int(part) < 256 for part in parts):
        return "#" + bytes(map(int, parts)).hex()
    raise ValueError(f"{text!r} is not a colour. Give #rrggbb, or three numbers from 0 to 255.")


def _mask_value(given: object) -> int | str:
    text = str(given)
    return parse_color(text) if text.startswith("#") else parse_id(text)


class SegmentationData(Settings):
    """Where the frames are, and which of their pixels to ignore."""

    format: Literal["manifest", "cadis", "synthetic"] = "manifest"
    root: Path | None = None
    ignore: tuple[Annotated[int | str, BeforeValidator(_mask_value)], ...] = ()
    """Mask ids, or colours as `#rrggbb`, that neither train nor score."""
    seed: int = 0
    """Deals out the videos of a manifest that has no `split` column."""
    nsd_tolerance: NonNegativeFloat | None = None
    """The pixels by which an outline may be off. By default 13 at 960×540, and in proportion."""
    task: Literal[1, 2, 3] = 2
    """CaDIS: 8, 17 or 25 classes."""
    splits: Literal["original", "merged"] = "original"
    """CaDIS: `merged` validates on the test videos too, as the paper's tables 1 and 2 do."""
    blacklist: Path | None = None
    """CaDIS: the authors' table of mislabelled frames."""
    relabelled: Path | None = None
    """CaDIS: a folder of corrected masks under their original names."""

    @model_validator(mode="after")
    def _fit_the_format(self) -> Self:
        if self.format != "synthetic" and self.root is None:
            raise ValueError(
                "root is required. Set it in the space, or add data.root=FOLDER to the command."
            )
        if self.format == "synthetic" and self.root is not None:
            raise ValueError("synthetic scenes have no root. Set data.format to read that folder.")
        for key in ("task", "splits", "blacklist", "relabelled"):
            if (
                self.format != "cadis"
                and getattr(self, key) != type(self).model_fields[key].default
            ):
                raise ValueError(f"{key} applies to CaDIS only. Remove it, or set format: cadis.")
        return self
