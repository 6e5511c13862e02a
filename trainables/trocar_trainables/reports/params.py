"""What a space can search. The defaults are the paper's best row: CISC, M2T+CL, few-shot."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import timm
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from trocar_trainables.backbones.normalization import (
    Normalization,
    NormalizationSetting,
    settle_normalization,
)
from trocar_trainables.backbones.pretrained import BackboneName, Weights, with_weights_tag
from trocar_trainables.settings import Settings
from trocar_trainables.training.precision import CpuPrecision, fastest_cpu_precision

Rate = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=32, le=2048)]

# The paper's schedule, 512^-0.5 · min(s^-0.5, s · 10000^-1.5), reaches this at step 10,000.
_PEAK_RATE = 4.42e-4
_XLAN_DEFAULTS = {"width": 1024, "layers": 4, "dropout": 0.5}


class Smoothing(Settings):
    """Curriculum by smoothing. `cbs: false` is short for `cbs: {enabled: false}`."""

    enabled: bool = True
    sigma: PositiveFloat = 1.0
    decay: Annotated[float, Field(gt=0, le=1)] = 0.9
    interval: PositiveInt = 2

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, bool) else given

    def sigma_at(self, epoch: int) -> float:
        return self.sigma * self.decay ** (epoch // self.interval)


class Regions(Settings):
    """What the captioner reads. `regions: patches` is short for `regions: {name: patches}`."""

    name: Literal["boxes", "patches"] = "boxes"
    backbone: BackboneName = "vit_small_patch14_dinov2.lvd142m"
    weights: Weights = "imagenet"
    normalization: NormalizationSetting = None
    resolution: tuple[Side, Side] = (392, 224)
    top_patches: PositiveInt = 8
    dropout: Rate = 0.3
    word_weight: NonNegativeFloat = 1.0

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if self.name == "boxes" and any(
            value != type(self).model_fields[key].default for key, value in self
        ):
            raise ValueError("these settings are for patches. Add `name: patches`, or remove them.")
        return self

    def settled_normalization(self) -> Normalization | None:
        """See `settle_normalization`."""
        return settle_normalization(
            self.normalization, self.backbone, self.weights, "params.regions"
        )


class Extractor(Settings):
    method: Literal["incremental", "plain", "joint", "frozen"] = "incremental"
    loss: Literal["supcon", "cross_entropy"] = "supcon"
    backbone: BackboneName = "resnet18"
    weights: Weights = "none"
    normalization: NormalizationSetting = None
    stem: Literal["auto", "small", "standard"] = "auto"
    zero_init_last: bool = False
    crop_size: Annotated[int, Field(ge=16, le=1024)] = 224
    epochs: PositiveInt = 50
    batch_size: Annotated[int, Field(ge=2)] = 20
    learning_rate: PositiveFloat = 1e-3
    momentum: Rate = 0.6
    weight_decay: NonNegativeFloat = 1e-4
    crops_per_class: PositiveInt | None = None
    augment: bool = False
    label_smoothing: Rate = 0.0
    supcon_temperature: PositiveFloat = 0.07
    cbs: Smoothing = Smoothing()
    restart_cbs: bool = False
    memory: NonNegativeInt = 50
    balanced_epochs: NonNegativeInt = 15
    distillation: Literal["soft", "binary"] = "soft"
    distillation_weight: NonNegativeFloat = 0.5
    distillation_temperature: PositiveFloat = 3.0

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.stem == "small" and not self._may_change_stem:
            raise ValueError("stem: small needs a ResNet with weights: none. Use stem: standard.")
        if isinstance(self.weights, Path) or self.weights == "none":
            return self
        if not timm.is_model_pretrained(self.backbone.split(".")[0]):
            raise ValueError(f"timm has no weights for {self.backbone!r}. Give a file, or none.")
        return self

    @property
    def _may_change_stem(self) -> bool:
        return (
            self.weights == "none"
            and self.backbone.startswith("resnet")
            and (timm.models.is_model_in_modules(self.backbone, ["resnet"]))
        )

    @property
    def architecture(self) -> dict[str, Any]:
        """The arguments of `Encoder`."""
        name = with_weights_tag(self.backbone) if self.weights == "imagenet" else self.backbone
        return {
            "backbone": name,
            "small_stem": self.stem != "standard" and self._may_change_stem,
            "cbs": self.cbs.enabled and self.method != "frozen",
            "normalize": self.weights != "none",
        }

    def settled_normalization(self) -> Normalization | None:
        """See `settle_normalization`."""
        return settle_normalization(
            self.normalization, self.backbone, self.weights, "params.extractor"
        )

    def in_effect(self) -> dict[str, Any]:
        """The values that shape the result, so that the others do not split the cache."""
        idle = {"backbone", "stem", "normalization"}
        if self.zero_init_last:
            # Stages that were cached before this parameter existed were all trained with it on.
            idle.add("zero_init_last")
        if self.method == "frozen":
            idle |= {"loss", "augment", "supcon_temperature"}
        else:
            idle.add("augment" if self.loss == "supcon" else "supcon_temperature")
        if not self.architecture["cbs"]:
            idle |= {"cbs", "restart_cbs"}
        if self.method != "incremental":
            idle |= {"restart_cbs", "memory", "balanced_epochs", "distillation"}
            idle |= {"distillation_weight", "distillation_temperature"}
        values = self.model_dump(mode="json", exclude=idle) | {"architecture": self.architecture}
        if normalization := self.settled_normalization():
            values["normalization"] = normalization.model_dump()
        return values


class Captioning(Settings):
    architecture: Literal["meshed_memory", "xlan"] = "meshed_memory"
    width: Annotated[int, Field(gt=0, multiple_of=2)] = 512
    layers: PositiveInt = 3
    heads: PositiveInt = 8
    feed_forward: PositiveInt = 512
    memory_slots: NonNegativeInt = 40
    max_regions: PositiveInt | None = None
    drop_regions: bool = False
    dropout: Rate = 0.1
    feature_dropout: Rate = 0.0
    cbs: Smoothing = Smoothing()
    label_smoothing: Rate = 0.1
    epochs: PositiveInt = 50
    batch_size: PositiveInt = 50
    learning_rate: PositiveFloat = _PEAK_RATE
    warmup: PositiveInt = 10_000
    adversary: Literal["none", "dann", "xu"] = "none"
    adversary_weight: NonNegativeFloat = 0.1

    @model_validator(mode="before")
    @classmethod
    def _size_xlan(cls, given: Any) -> Any:
        is_xlan = isinstance(given, dict) and given.get("architecture") == "xlan"
        return _XLAN_DEFAULTS | given if is_xlan else given

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        return self

    @model_validator(mode="after")
    def _check_limit(self) -> Self:
        if self.drop_regions and not self.max_regions:
            raise ValueError("drop_regions needs max_regions, the number of boxes to keep.")
        return self

    def in_effect(self) -> dict[str, Any]:
        """The values that shape the result, so that the others do not split the cache."""
        # Without `drop_regions`, only data of which it would drop nothing is accepted.
        idle = {"drop_regions"} if self.cbs.enabled else {"drop_regions", "cbs"}
        if self.adversary == "none":
            idle.add("adversary_weight")
        if self.architecture == "xlan":
            idle |= {"feed_forward", "memory_slots"}
        return self.model_dump(mode="json", exclude=idle)


class Adaptation(Settings):
    method: Literal["fine_tune", "direct", "source_only"] = "fine_tune"
    shots: Literal["few", "one"] = "few"
    replay: NonNegativeFloat = 0.0
    label_smoothing: Rate | None = None
    batch_size: PositiveInt = 6
    learning_rate: PositiveFloat = _PEAK_RATE
    warmup: PositiveInt = 10_000


class Decoding(Settings):
    beam_size: PositiveInt = 5
    max_length: PositiveInt = 20
    neighbours: NonNegativeFloat | None = None


class ReportsParams(Settings):
    regions: Regions = Regions()
    extractor: Extractor = Extractor()
    captioner: Captioning = Captioning()
    adaptation: Adaptation = Adaptation()
    decoding: Decoding = Decoding()
    cpu_precision: CpuPrecision = Field(default_factory=fastest_cpu_precision)
    """Of the captioner's training on a CPU. By default bf16 where the processor has it."""

    @property
    def reads_patches(self) -> bool:
        return self.regions.name == "patches"

    def captioner_in_effect(self) -> dict[str, Any]:
        """All values that shape the source captioner, given its features."""
        pooling = {"top_patches", "dropout", "word_weight"} if self.reads_patches else set()
        values = self.captioner.in_effect() | self.regions.model_dump(include=pooling)
        # Stages that were cached before this parameter existed were all trained in fp32.
        return values | ({"cpu_precision": "bf16"} if self.cpu_precision == "bf16" else {})

    @property
    def neighbours(self) -> float:
        """The paper describes each frame alone, so that is the default with its boxes."""
        given = self.decoding.neighbours
        return 0.5 * self.reads_patches if given is None else given
