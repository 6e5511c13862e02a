"""A captioner with its vocabulary: region features in, text out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .captioner import Captioner
from .transformer import MeshedMemory
from .vocabulary import BOS, EOS, PAD, Vocabulary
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


@torch.no_grad()
def beam_search(
    captioner: Captioner, features: Tensor, mask: Tensor, beam_size: int, max_length: int
) -> tuple[Tensor, Tensor]:
    """Each frame's likeliest caption (frames × `max_length`, padded) and its log-probability."""
    frames, device = len(features), features.device
    captions = torch.full((frames, max_length), PAD, device=device)
    totals = torch.zeros(frames, device=device)

    context = captioner.prepare(features, mask)
    state: list[Tensor] = []
    open_frames = torch.arange(frames, device=device)
    words = torch.full((frames, 1), BOS, device=device)  # (open frames · beams) × length
    scores = torch.zeros(frames, 1, device=device)  # open frames × beams
    hopeful = torch.ones_like(words, dtype=torch.bool)
    for length in range(1, max_length + 1):
        logits, state = captioner.decode(words[:, -1:], context, state, hopeful)
        gains = logits[:, 0].log_softmax(-1)
        vocabulary = gains.shape[1]
        gains[:, :EOS] = -torch.inf  # <unk>, <pad> and <bos> are never said
        if length == 1:
            # There is no length penalty, so an unsure model would favour the empty caption.
            gains[:, EOS] = -torch.inf
        else:
            gains.masked_fill_(~hopeful, -torch.inf)
            # A beam that has ended can only be padded, at no cost.
            gains[:, PAD].masked_fill_(words[:, -1] <= EOS, 0)

        candidates = (scores.reshape(-1, 1) + gains).view(len(scores), -1)
        first_rows = torch.arange(len(scores), device=device)[:, None] * scores.shape[1]
        scores, chosen = candidates.topk(min(beam_size, candidates.shape[1]))
        parents, added = first_rows + chosen // vocabulary, chosen % vocabulary
        beams = torch.cat([words[parents], added[..., None]], -1)
        captions[open_frames, :length] = beams[:, 0, 1:]
        totals[open_frames] = scores[:, 0]

        # Scores only fall, so a frame whose best beam has ended is settled and leaves the batch.
        going = (added[:, 0] > EOS).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(open_frames):
            open_frames, context = open_frames[going], [tensor[going] for tensor in context]
        scores, words, rows = scores[going], beams[going].flatten(0, 1), parents[going].flatten()
        state = [tensor.index_select(0, rows) for tensor in state]
        # Nor can a beam overtake one that has ended above it, so it need not be extended.
        hopeful = ((added[going] <= EOS).cumsum(1) == 0).view(-1, 1)
    return captions, totals
