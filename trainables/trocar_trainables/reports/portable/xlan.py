"""X-linear attention networks (Pan et al. 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .captioner import Captioner, RegionInput, Sizes

_CELU_ALPHA = 1.3
_ATTENTION_UNITS = 64


def _mean(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    return (x * mask).sum(axis) / mask.sum(axis)


class _Embedding(nn.Module):
    """Linear, CELU and a group norm for each head: ... × width to ... × heads × head width."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.width
        self.layers = nn.Sequential(
            nn.Linear(width, width), nn.CELU(_CELU_ALPHA), nn.GroupNorm(sizes.heads, width)
        )
        self.heads = sizes.heads

    def forward(self, x: Tensor) -> Tensor:
        embedded: Tensor = self.layers(x.flatten(0, -2))
        return embedded.view(*x.shape[:-1], self.heads, -1)


class _Attention(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.query, self.key, self.query_value, self.value = (_Embedding(sizes) for _ in range(4))
        head_width = sizes.width // sizes.heads
        self.hidden = nn.Sequential(
            nn.Linear(head_width, _ATTENTION_UNITS), nn.ReLU(), nn.Dropout(sizes.dropout)
        )
        self.spatial = nn.Linear(_ATTENTION_UNITS, 1)
        self.channel = nn.Linear(_ATTENTION_UNITS, head_width)

    def forward(self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """`query` is (frames · beams) × width; keys and values are embedded already."""
        beams = query.view(len(mask), -1, query.shape[-1])
        real = mask[:, None, :, None, None]  # frames × beams × regions × heads × units
        hidden = self.hidden(self.query(beams)[:, :, None] * keys[:, None])
        weights = self.spatial(hidden).masked_fill(~real, -torch.inf).softmax(2)
        gate = self.channel(_mean(hidden, real, 2)).sigmoid()
        attended: Tensor = gate * self.query_value(beams) * (weights * values[:, None]).sum(2)
        return attended.reshape(query.shape)


class _EncoderLayer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.attention = _Attention(sizes)
        self.dropout = nn.Dropout(sizes.dropout)
        self.update = nn.Linear(2 * sizes.width, sizes.width)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, summary: Tensor, regions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.attention.key(regions), self.attention.value(regions)
        summary = self.dropout(self.attention(summary, keys, values, mask))
        joined = torch.cat([summary[:, None].expand_as(regions), regions], -1)
        return summary, self.norm(regions + self.dropout(self.update(joined).relu()))


class XLan(Captioner):
    levels = 1

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        width = sizes.width
        self.input = RegionInput(sizes)
        self.encoder = nn.ModuleList(_EncoderLayer(sizes) for _ in range(sizes.layers))
        self.summarize = nn.Sequential(
            nn.Linear((sizes.layers + 1) * width, width), nn.LayerNorm(width)
        )
        self.embedding = nn.Sequential(nn.Embedding(sizes.words, width), nn.CELU(_CELU_ALPHA))
        self.dropout = nn.Dropout(sizes.dropout)
        self.lstm = nn.LSTMCell(2 * width, width)
        self.attention = _Attention(sizes)
        self.merge = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width))
        self.gated = nn.Linear(2 * width, 2 * width)
        self.output = nn.Linear(width, sizes.words)

    def encode(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        regions = self.input(features)
        summaries = [_mean(regions, mask[..., None], 1)]
        for layer in self.encoder:
            summary, regions = layer(summaries[-1], regions, mask)
            summaries.append(summary)
        return [regions[:, None], self.summarize(torch.cat(summaries, -1))]

    def prepare(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        levels, summary = self.encode(features, mask)
        return [summary, self.attention.key(levels[:, 0]), self.attention.value(levels[:, 0]), mask]

    def decode(
        self,
        words: Tensor,
        context: list[Tensor],
        state: list[Tensor],
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        summary, keys, values, mask = context
        summary = summary.repeat_interleave(len(words) // len(summary), 0)
        hidden, cell, output = state or [torch.zeros_like(summary)] * 3
        outputs = []
        for word in self.dropout(self.embedding(words)).unbind(1):
            read = torch.cat([word, summary + self.dropout(output)], -1)
            hidden, cell = self.lstm(read, (hidden, cell))
            attended = self.attention(hidden, keys, values, mask)
            merged = self.merge(torch.cat([hidden, attended], -1))
            output = F.glu(self.gated(torch.cat([merged, hidden], -1)))
            outputs.append(output)
        return self.output(self.dropout(torch.stack(outputs, 1))), [hidden, cell, output]
