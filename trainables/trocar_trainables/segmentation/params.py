"""What a segmentation space can search. The defaults are the paper's best recipe."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from trocar_trainables.backbones.normalization import NormalizationSetting
from trocar_trainables.backbones.pretrained import BackboneName, Weights
from trocar_trainables.segmentation.models import heads
from trocar_trainables.segmentation.training.augment import Augmentation
from trocar_trainables.segmentation.training.losses import Loss
from trocar_trainables.segmentation.training.optimizers import Optimizer
from trocar_trainables.segmentation.training.samplers import Sampler
from trocar_trainables.segmentation.training.schedules import Schedule
from trocar_trainables.settings import Component, Fraction, Settings
from trocar_trainables.training.precision import CpuPrecision, fastest_cpu_precision

_SMALLEST_SIDE = 32

Side = Annotated[int, Field(ge=_SMALLEST_SIDE, le=8192)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


class Head(Component):
    kind = "head"
    built_in = {
        "ocr": heads.OCRNet,
        "upernet": heads.UPerNet,
        "deeplabv3plus": heads.DeepLabV3Plus,
        "hrnetv2": heads.HRNetV2,
        "segformer": heads.SegFormer,
    }
    supplied = ("channels", "strides", "classes")


class Neck(Settings):
    width: PositiveInt = 256
    """The channels of each level of the pyramid."""
    dropout: BelowOne = 0.0
    """The chance that a training frame lacks one of the backbone's channels."""


class SegmentationParams(Settings):
    backbone: BackboneName = "resnet50"
    """Any timm model that gives feature maps."""
    weights: Weights = "imagenet"
    """`imagenet` for timm's pretrained weights, `none`, a file, or a registered model's URI."""
    normalization: NormalizationSetting | Literal["timm_or_endovit"] = None
    """By default the one that the weights declare. Sweeps of format 2 keep `timm_or_endovit`."""
    freeze: Fraction = 0.0
    """The share of the backbone's layers, from the input up, that stay fixed. `true` is all."""
    output_stride: Literal[8, 16, 32] | None = None
    """8, 16 or 32. By default 8 for `ocr` and `deeplabv3plus` if the backbone dilates, else 32."""
    neck: Neck | None = Neck()
    """Makes a pyramid from a plain vision transformer's blocks. Other backbones need none."""
    head: Head = Head.of("ocr")
    resolution: tuple[Side, Side] | Side | None = None
    """`[width, height]` to scale frames to, or their longer side. By default the commonest size."""
    pad_to: Annotated[int, Field(ge=1, le=64)] | None = None
    """Sides are padded to a multiple of this: by default a transformer's patch size, else 32."""
    loss: Loss = Loss.of("lovasz")
    loss_resolution: Literal["input", "head"] = "input"
    """Where the training loss is taken. `head` saves upsampling the logits, and is much faster."""
    sampler: Sampler = Sampler.of("repeat_factor")
    batch_size: Annotated[int, Field(ge=2)] = 8
    """At least 2, for batch norm. A last, partial training batch is dropped."""
    optimizer: Optimizer = Optimizer.of("adam")
    learning_rate: PositiveFloat = 1e-4
    """Of the neck and the head, before the schedule."""
    backbone_rate: PositiveFloat = 1.0
    """The factor on the learning rate of the backbone's last layer."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The further factor for each layer below that. A layer is a numbered block, or the stem."""
    weight_decay: NonNegativeFloat = 0.0
    """It is not applied to biases, normalisation layers and embeddings."""
    schedule: Schedule = Schedule.of("exponential")
    warmup: NonNegativeFloat = 0.0
    """The epochs over which the learning rate rises from zero."""
    ema: BelowOne = 0.0
    """The decay per step of an average of the weights, which is then what is scored; 0 is off."""
    augmentation: Augmentation = Augmentation()
    cpu_precision: CpuPrecision = Field(default_factory=fastest_cpu_precision)
    """Of training on a CPU. By default bf16 where the processor has it."""

    @model_validator(mode="after")
    def _cache_can_serve(self) -> Self:
        if self.is_frozen and (off := self.augmentation.beyond_flips()):
            remedy = ", ".join(f"{name}: {value}" for name, value in off.items())
            raise ValueError(
                "a frozen backbone's features are computed once, so frames can only be flipped. "
                f"Set augmentation to {{{remedy}}}, or set `freeze` below 1."
            )
        return self

    @property
    def is_frozen(self) -> bool:
        return self.freeze == 1

    def input_size(self, stored: tuple[int, int]) -> tuple[int, int]:
        """The network's width and height, for data whose commonest size is `stored`."""
        width, height = stored
        if isinstance(self.resolution, int):
            width, height = (round(side * self.resolution / max(stored)) for side in stored)
        elif self.resolution:
            width, height = self.resolution
        return max(width, _SMALLEST_SIDE), max(height, _SMALLEST_SIDE)
