"""What a segmentation space can search. The defaults are the paper's best recipe."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from trocar_trainables.common.pretrained import BackboneName, Weights
from trocar_trainables.segmentation.models.heads import DeepLabV3Plus, HRNetV2, OCRNet, UPerNet
from trocar_trainables.segmentation.training.augment import Augmentation
from trocar_trainables.segmentation.training.losses import Loss
from trocar_trainables.segmentation.training.samplers import Sampler
from trocar_trainables.segmentation.training.schedules import Schedule
from trocar_trainables.support.settings import Component, Settings

SMALLEST_SIDE = 32

Side = Annotated[int, Field(ge=SMALLEST_SIDE, le=8192)]


class Head(Component):
    kind = "head"
    built_in = {
        "ocr": OCRNet,
        "upernet": UPerNet,
        "deeplabv3plus": DeepLabV3Plus,
        "hrnetv2": HRNetV2,
    }
    supplied = ("channels", "strides", "classes")


class SegmentationParams(Settings):
    backbone: BackboneName = "resnet50"
    """Any timm model that gives feature maps."""
    weights: Weights = "imagenet"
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
