"""3×3 convolutions with 16 multiplications for each 2×2 tile, in place of 36 (Lavin and Gray 2016).

The maps and the kernel are transformed, multiplied at each of 16 points, and transformed back. Each
transform is a sparse matrix over pixels or taps, and treats all channels alike.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

_POINTS = 16
# Along one axis, with a row for each point. They are Bᵀ, G and A in the paper's equation 7.
_OF_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_OF_KERNEL = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
_OF_OUTPUT = np.array([[1, 0], [1, 1], [1, -1], [0, -1]])

_FEWEST_CHANNELS = 128
_LARGEST_SHARE = 0.75
"""With fewer channels, or more of the plain multiplications left, the transforms eat the gain."""


def pays(maps: Tensor, weight: Tensor, dilation: int) -> bool:
    """Whether `convolve` is faster than oneDNN, on a CPU in bf16."""
    height, width = maps.shape[2:]
    tiles = len(_tile_starts(height, dilation)) * len(_tile_starts(width, dilation))
    share = _POINTS * tiles / (9 * height * width)
    return share < _LARGEST_SHARE and min(weight.shape[:2]) >= _FEWEST_CHANNELS


def convolve(maps: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """With a stride of 1, and as much padding as dilation."""
    output: Tensor = _Convolve.apply(maps.movedim(1, -1), weight.movedim(1, -1), dilation)
    # Out here, since a view that an autograd function returns cannot be changed in place.
    return output.view(len(maps), *maps.shape[2:], -1).movedim(-1, 1)


class _Sparse:
    """A matrix for `embedding_bag`, which is fast in bf16 where PyTorch's sparse ones are not."""

    def __init__(self, matrix: Any) -> None:
        matrix = matrix.tocsr()
        matrix.eliminate_zeros()
        self._columns, self._starts = torch.tensor(matrix.indices), torch.tensor(matrix.indptr[:-1])
        self._values = torch.tensor(matrix.data).bfloat16()

    def __matmul__(self, other: Tensor) -> Tensor:
        rows, values = other.detach().flatten(0, -2).contiguous(), self._values.to(other.dtype)
        return F.embedding_bag(
            self._columns, rows, self._starts, mode="sum", per_sample_weights=values
        )


class _Transform:
    """Between a tensor whose channels are last, and points × tiles or filters × channels."""

    def __init__(self, of_points: list[Any]) -> None:
        matrix = sparse.vstack(of_points)
        self._matrix, self._transposed = _Sparse(matrix), _Sparse(matrix.T)

    def to_points(self, values: Tensor) -> Tensor:
        return (self._matrix @ values).view(_POINTS, -1, values.shape[-1])

    def from_points(self, points: Tensor) -> Tensor:
        """A row for each pixel or tap."""
        return self._transposed @ points


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, dilation: int) -> Tensor:
        of_maps, of_output = _of_pixels(*maps.shape[:3], dilation)
        of_weight = _of_taps(len(weight))
        ctx.save_for_backward(maps, filters := of_weight.to_points(weight))
        ctx.transforms, ctx.weight_shape = (of_maps, of_weight, of_output), weight.shape
        return of_output.from_points(of_maps.to_points(maps) @ filters.mT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (maps, filters), (of_maps, of_weight, of_output) = ctx.saved_tensors, ctx.transforms
        points = of_output.to_points(gradient)
        for_maps = for_weight = None
        if ctx.needs_input_grad[0]:
            for_maps = of_maps.from_points(points @ filters).view(maps.shape)
        if ctx.needs_input_grad[1]:
            # The maps are transformed again, since keeping their points takes four times as much.
            product = points.mT @ of_maps.to_points(maps)
            for_weight = of_weight.from_points(product).view(ctx.weight_shape)
        return for_maps, for_weight, None


@lru_cache(maxsize=32)
def _of_taps(filters: int) -> _Transform:
    rows = np.kron(_OF_KERNEL, _OF_KERNEL)
    return _Transform([sparse.kron(sparse.eye(filters), row[None], "csr") for row in rows])


@lru_cache(maxsize=32)
def _of_pixels(count: int, height: int, width: int, dilation: int) -> list[_Transform]:
    """The transforms of a batch's input, whose tiles start one step early, and of its output."""
    return [
        _Transform(
            [
                sparse.kron(sparse.eye(count), sparse.kron(down, across, "csr"), "csr")
                for down in _along(height, dilation, rows, first)
                for across in _along(width, dilation, rows, first)
            ]
        )
        for rows, first in ((_OF_INPUT, -1), (_OF_OUTPUT, 0))
    ]


def _along(length: int, dilation: int, rows: NDArray[Any], first: int) -> NDArray[Any]:
    """Points × tiles × pixels, along one axis. What falls outside the map is left out."""
    read = _tile_starts(length, dilation)[:, None] + dilation * (first + np.arange(rows.shape[1]))
    matrices: NDArray[Any] = np.einsum("pi,tix->ptx", rows, read[..., None] == np.arange(length))
    return matrices


def _tile_starts(length: int, dilation: int) -> NDArray[np.intp]:
    """A tile holds a pixel and the one that is `dilation` further on."""
    return np.flatnonzero(np.arange(length) // dilation % 2 == 0)
