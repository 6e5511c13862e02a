"""What the two captioning networks share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from .smoothing import Blur
from .vocabulary import EOS, PAD


@dataclass(frozen=True)
class Sizes:
    features: int
    words: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    memory_slots: int
    dropout: float
    cbs: bool
    top_patches: int = 0
    """0 for a captioner that is given regions. Otherwise `features` are those of a patch."""

    @property
    def region_features(self) -> int:
        return self.words if self.top_patches else self.features


class PatchPooling(nn.Module):
    """Looks for each word of the vocabulary in every patch, and pools its best patches.

    So a small instrument counts as much as a large organ, and no box is needed to find it.
    """

    _GAIN = 10
    """Makes this layer learn faster than the transformer, at the learning rate of both."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.top = sizes.top_patches
        self.words = nn.Linear(sizes.features, sizes.words)
        self.words.weight.data /= self._GAIN
        nn.init.constant_(self.words.bias, -3 / self._GAIN)  # Most words are not in a caption.

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Frames × regions × features, and the logit that each word is in each frame's caption."""
        scores = self._GAIN * self.words(patches).float()
        logits = scores.topk(min(self.top, scores.shape[1]), 1).values.mean(1)
        return logits.sigmoid()[:, None], logits


class RegionInput(nn.Module):
    """Projects each region's features, through 1D CBS if that is on (the paper's equation 2)."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.linear = nn.Linear(sizes.region_features, sizes.width)
        self.blur = Blur() if sizes.cbs else None
        self.dropout = nn.Dropout(sizes.dropout)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, features: Tensor) -> Tensor:
        x = self.linear(features)
        if self.blur is not None:
            x = self.norm(self.blur.along_features(x))
        regions: Tensor = self.norm(self.dropout(x.relu()))
        return regions


class Captioner(nn.Module, ABC):
    """A network that reads regions and writes words. `mask` is frames × regions, true if real."""

    levels: int
    """How many encodings of each region the decoder reads."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.pooling = PatchPooling(sizes) if sizes.top_patches else None

    @abstractmethod
    def encode(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        """The encoder's outputs, of which the first is frames × levels × regions × width."""

    @abstractmethod
    def prepare(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        """All that decoding needs and that no word changes. Each has one row for each frame."""

    @abstractmethod
    def decode(
        self,
        words: Tensor,
        context: list[Tensor],
        state: list[Tensor],
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The logits that follow each word, and the state after the last.

        `words` is (frames · beams) × length, and each tensor of the state has as many rows. Pass
        an empty state with whole captions, or the last state with one further word. Where
        `wanted` is false for a word, the logits of its row are arbitrary from there on.
        """

    def forward(self, features: Tensor, mask: Tensor, words: Tensor) -> Tensor:
        """The logits that follow each word. Those after a caption's end are arbitrary."""
        wanted = (words != EOS) & (words != PAD)
        return self.decode(words, self.prepare(features, mask), [], wanted)[0]
