"""The meshed-memory transformer (Cornia et al. 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .captioner import Captioner, RegionInput, Sizes


class Packing:
    """Leaves out the places of a padded batch whose results nobody reads.

    It goes between rows × length × width, and a list of the places that are `wanted`. A GPU keeps
    every place, since finding the wanted ones would make the host wait for it.
    """

    def __init__(self, words: Tensor, wanted: Tensor | None) -> None:
        self._shape, self._places = words.shape, None
        if wanted is not None and wanted.is_cpu:
            self._places = wanted.flatten().nonzero()[:, 0]

    def pack(self, x: Tensor) -> Tensor:
        """Any leading axes are kept."""
        x = x.flatten(-3, -2)
        return x if self._places is None else x.index_select(-2, self._places)

    def unpack(self, x: Tensor) -> Tensor:
        """The other places are zero."""
        if self._places is not None:
            x = x.new_zeros(self._shape.numel(), x.shape[1]).index_copy_(0, self._places, x)
        return x.view(*self._shape, -1)


def _linear(inputs: int, width: int, parts: int = 1, bias: bool = True) -> nn.Linear:
    """`parts` Xavier-initialised maps side by side, which cost one kernel launch."""
    layer = nn.Linear(inputs, parts * width, bias)
    for part in layer.weight.data.chunk(parts):
        nn.init.xavier_uniform_(part)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """From ... × length × width to ... × heads × length × head width."""
    return torch.unflatten(x, -1, (heads, -1)).transpose(-2, -3)


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(-2, -3).flatten(-2)


class _Residual(nn.Module):
    """Projects a sublayer's result, adds the sublayer's input and normalises."""

    def __init__(self, inputs: int, sizes: Sizes) -> None:
        super().__init__()
        self.linear = _linear(inputs, sizes.width)
        self.dropout = nn.Dropout(sizes.dropout)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, x: Tensor, result: Tensor) -> Tensor:
        total: Tensor = self.norm(x + self.dropout(self.linear(result)))
        return total


class _FeedForward(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            _linear(sizes.width, sizes.feed_forward), nn.ReLU(), nn.Dropout(sizes.dropout)
        )
        self.residual = _Residual(sizes.feed_forward, sizes)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.residual(x, self.hidden(x))
        return result


class _EncoderLayer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.project = _linear(sizes.width, sizes.width, 3)
        slots, head_width = sizes.memory_slots, sizes.width // sizes.heads
        self.memory_keys = nn.Parameter(torch.randn(slots, sizes.width) / head_width)
        self.memory_values = nn.Parameter(torch.randn(slots, sizes.width) / slots)
        self.scales = head_width**0.5, slots**0.5
        self.residual = _Residual(sizes.width, sizes)
        self.feed_forward = _FeedForward(sizes)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        queries, keys, values = self.project(x).chunk(3, -1)
        keys, values = (
            torch.cat([own, (scale * memory).to(own.dtype).expand(len(x), -1, -1)], 1)
            for own, memory, scale in zip(
                (keys, values), (self.memory_keys, self.memory_values), self.scales, strict=True
            )
        )
        queries, keys, values = (_split_heads(t, self.heads) for t in (queries, keys, values))
        attended = F.scaled_dot_product_attention(queries, keys, values, visible)
        result: Tensor = self.feed_forward(self.residual(x, _join_heads(attended)))
        return result


class _DecoderLayer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.width
        self.heads = sizes.heads
        self.project = _linear(width, width, 3)
        self.self_residual = _Residual(width, sizes)
        self.cross_query = _linear(width, width)
        self.cross_keys_values = _linear(width, width, 2)
        self.cross_residual = _Residual(width, sizes)
        gates = [_linear(2 * width, width).weight.data.T for _ in range(sizes.layers)]
        self.gate_weights = nn.Parameter(torch.stack(gates))
        self.gate_biases = nn.Parameter(torch.zeros(sizes.layers, 1, width))
        self.feed_forward = _FeedForward(sizes)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        regions: list[Tensor],
        visible: Tensor,
        past: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """`x` is packed words × width. Only the attentions see them padded."""
        projected = packing.unpack(self.project(x)).chunk(3, -1)
        queries, keys, values = (_split_heads(t, self.heads) for t in projected)
        if past:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=not past)
        x = self.self_residual(x, packing.pack(_join_heads(attended)))
        return self.feed_forward(self._mesh(x, packing, regions, visible)), [keys, values]

    def _mesh(self, x: Tensor, packing: Packing, regions: list[Tensor], visible: Tensor) -> Tensor:
        """Attend to every encoder layer's output, and add the results through their gates."""
        levels, width = len(self.gate_weights), x.shape[-1]
        # A frame's beams become further queries, and the levels further heads, of one attention.
        queries = packing.unpack(self.cross_query(x)).view(len(visible), -1, width)
        queries = _split_heads(queries, self.heads).repeat(1, levels, 1, 1)
        attended = F.scaled_dot_product_attention(queries, regions[0], regions[1], visible)
        attended = packing.pack(_join_heads(attended.unflatten(1, (levels, -1)).transpose(0, 1)))
        words = x.expand(levels, -1, -1)
        results: Tensor = self.cross_residual(words, attended)
        gates = torch.baddbmm(self.gate_biases, torch.cat([words, results], -1), self.gate_weights)
        return (gates.sigmoid() * results).sum(0).div(levels**0.5)


class MeshedMemory(Captioner):
    frequencies: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.levels = sizes.layers
        self.input = RegionInput(sizes)
        self.embedding = nn.Embedding(sizes.words, sizes.width)
        for matrix in (self.input.linear.weight, self.embedding.weight):
            nn.init.xavier_uniform_(matrix)
        self.encoder = nn.ModuleList(_EncoderLayer(sizes) for _ in range(sizes.layers))
        self.decoder = nn.ModuleList(_DecoderLayer(sizes) for _ in range(sizes.layers))
        self.output = _linear(sizes.width, sizes.words, bias=False)
        frequencies = 10_000 ** (-torch.arange(0, sizes.width, 2) / sizes.width)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def encode(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        visible = F.pad(mask, (0, self.sizes.memory_slots), value=True)[:, None, None]
        x, outputs = self.input(features), []
        for layer in self.encoder:
            x = layer(x, visible)
            outputs.append(x)
        return [torch.stack(outputs, 1)]

    def prepare(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        (encoded,) = self.encode(features, mask)
        context = [mask[:, None, None]]
        for layer in self.decoder:
            assert isinstance(layer, _DecoderLayer)
            for half in layer.cross_keys_values(encoded).chunk(2, -1):
                context.append(_split_heads(half, self.sizes.heads).flatten(1, 2))
        return context

    def decode(
        self,
        words: Tensor,
        context: list[Tensor],
        state: list[Tensor],
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        first = 1 + (state[0].shape[2] if state else 0)
        positions = torch.arange(first, first + words.shape[1], device=words.device)
        angles = positions[:, None] * self.frequencies
        x = self.embedding(words) + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        visible, *regions = context
        packing = Packing(words, wanted)
        x, following = packing.pack(x), []
        for i, layer in enumerate(self.decoder):
            own = slice(2 * i, 2 * i + 2)
            x, cached = layer(x, packing, regions[own], visible, state[own])
            following += cached
        return packing.unpack(self.output(x)), following
