"""A captioner with its vocabulary: region features in, text out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .beam import beam_search
from .captioner import Captioner
from .transformer import MeshedMemory
from .vocabulary import PAD, Vocabulary
from .xlan import XLan

ARCHITECTURES: dict[str, Callable[..., Captioner]] = {"meshed_memory": MeshedMemory, "xlan": XLan}


@dataclass(frozen=True)
class CaptionGenerator:
    """A frame is given as its regions × features, on the captioner's device."""

    captioner: Captioner
    vocabulary: Vocabulary
    max_regions: int | None
    """A frame's further regions are dropped. None keeps them all."""
    beam_size: int
    max_length: int

    @torch.no_grad()
    def pool(self, features: Tensor) -> Tensor:
        """One frame's regions, from its patches if the captioner reads those."""
        if (pooling := self.captioner.pooling) is None:
            return features
        self.captioner.eval()
        regions: Tensor = pooling(features.to(next(pooling.parameters()))[None])[0][0]
        return regions

    def pad_regions(self, frames: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Frames × regions × features, and the mask of the real regions."""
        kept = [frame[: self.max_regions] for frame in frames]
        features = pad_sequence(kept, batch_first=True)
        mask = torch.arange(features.shape[1]) < torch.tensor([[len(frame)] for frame in kept])
        return features, mask.to(features.device)

    def pad_words(self, captions: Sequence[str]) -> Tensor:
        ids = [torch.tensor(self.vocabulary.encode(caption)) for caption in captions]
        return pad_sequence(ids, batch_first=True, padding_value=PAD)

    def describe(self, frames: Sequence[Tensor]) -> list[tuple[str, float]]:
        """Each frame's caption, and the geometric mean of its tokens' probabilities."""
        self.captioner.eval()
        features, mask = self.pad_regions(frames)
        ids, totals = beam_search(self.captioner, features, mask, self.beam_size, self.max_length)
        confidences = (totals / (ids != PAD).sum(1)).exp()
        captions = map(self.vocabulary.decode, ids.tolist())
        return list(zip(captions, confidences.tolist(), strict=True))

    @torch.no_grad()
    def follow(self, frames: Sequence[Tensor], captions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Teacher forcing: the logits at each token of each caption, and the true ids there."""
        self.captioner.eval()
        features, mask = self.pad_regions(frames)
        words = self.pad_words(captions)
        return self.captioner(features, mask, words[:, :-1].to(features.device)).cpu(), words[:, 1:]
