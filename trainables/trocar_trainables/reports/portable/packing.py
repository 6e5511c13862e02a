"""Leaving out the places of a padded batch whose results nobody reads."""

from torch import Tensor


class Packing:
    """Between rows × length × width, and a list of the places that are `wanted`.

    A GPU keeps every place, since finding the wanted ones would make the host wait for it.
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
