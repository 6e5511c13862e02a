"""Batched beam search."""

import torch
from torch import Tensor

from .captioner import Captioner
from .vocabulary import BOS, EOS, PAD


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
