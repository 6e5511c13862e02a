"""What a segmentation space can search. The defaults are the paper's best recipe."""

import difflib
from pathlib import Path
from typing import Annotated, Literal

import timm
from pydantic import Field, PositiveFloat, field_validator

from trocar_trainables.imports import suggest
from trocar_trainables.segmentation.augment import Augmentation
from trocar_trainables.segmentation.heads import Head
from trocar_trainables.segmentation.losses import Loss
from trocar_trainables.segmentation.samplers import Sampler
from trocar_trainables.segmentation.schedules import Schedule
from trocar_trainables.settings import Settings

SMALLEST_SIDE = 32

Side = Annotated[int, Field(ge=SMALLEST_SIDE, le=8192)]


class SegmentationParams(Settings):
    backbone: str = "resnet50"
    """Any timm model that gives feature maps."""
    weights: Literal["imagenet", "none"] | Path = Field("imagenet", union_mode="left_to_right")
    output_stride: Literal[8, 16, 32] | None = None
    """By default the head's own, where the backbone can dilate."""
    head: Head = Head.of("ocr")
    resolution: tuple[Side, Side] | None = None
    """The width and height that frames are scaled to; by default their commonest size."""
    loss: Loss = Loss.of("lovasz")
    sampler: Sampler = Sampler.of("repeat_factor")
    batch_size: Annotated[int, Field(ge=2)] = 8
    """At least 2, for batch norm."""
    learning_rate: PositiveFloat = 1e-4
    schedule: Schedule = Schedule.of("exponential")
    augmentation: Augmentation = Augmentation()

    @field_validator("backbone")
    @classmethod
    def _known_to_timm(cls, name: str) -> str:
        model = name.partition(".")[0]
        if not timm.is_model(model):
            close = difflib.get_close_matches(model, timm.list_models(), n=1)
            hint = suggest(model, close) if close else "see timm.list_models()."
            raise ValueError(f"timm has no model {name!r}: {hint}")
        tagged = timm.models.get_arch_pretrained_cfgs(model)
        if name != model and name not in tagged:
            raise ValueError(f"timm has no weights {name!r}: {suggest(name, tagged)}")
        return name
