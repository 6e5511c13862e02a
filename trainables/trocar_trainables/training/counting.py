"""Histograms of pixels, most of which fall into a few bins."""

import torch
from torch import Tensor

_LANES = 128


def histogram(values: Tensor, size: int) -> Tensor:
    """How often each whole number below `size` occurs. `bincount` would wait for a GPU.

    A GPU's additions to one address happen one at a time. So there each bin has a row of counters,
    neighbouring pixels use neighbouring counters, and a reduction then sums each row.
    """
    lanes = max(1, min(_LANES, values.numel() // size)) if values.is_cuda else 1
    if lanes > 1:
        lane = torch.arange(values.shape[-1], dtype=values.dtype, device=values.device) % lanes
        values = lane.add(values, alpha=lanes)
    places = values.flatten()
    ones = places.new_ones(1).expand_as(places)
    return places.new_zeros(size * lanes).index_add_(0, places, ones).view(size, lanes).sum(1)
