"""Recognising a frame by its digest, also after it has been resized or encoded again."""

import re
from collections.abc import Iterable

import numpy as np
import scipy
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.media.images import hash_pixels, is_blank

_SIDE, _BLUR, _FREQUENCIES, _BITS = 64, 2, 23, 256
_STRONGEST = 8
"""Detail is cut off at this many grey levels, or a scope's rim would outweigh the tissue."""
_WINDOW = np.outer(np.hanning(_SIDE), np.hanning(_SIDE))
"""Fades the edges, where all videos of one device show the same captions."""
_LEAST_DETAILED = 0.12
"""The share of a picture's middle that must not be flat. A black one could be from any video."""
_MOST_DIFFERING = 48
"""Of the bits. Different pictures differ in 128, with a standard deviation of 9."""
_MOST_DIFFERING_FIRST = 20
"""Of the first 64 bits. Comparing these first rules out 99.8% of different pictures."""
_SIGNED = re.compile(r"([0-9a-f]{20})~([0-9a-f]{64})")


def frame_digest(pixels: NDArray[np.uint8]) -> str | None:
    """What stands for a frame of height × width × RGB in a model. A blank frame has nothing."""
    return None if is_blank(pixels) else hash_pixels(pixels) + signature(pixels)


def signature(pixels: NDArray[np.uint8]) -> str:
    """The end of a frame's digest, in which copies differ by few bits. Empty without detail.

    The signs of a picture's frequencies would show its outlines. So each bit says only whether two
    of them agree, which leaves the sign of every one unknown.
    """
    grey = Image.fromarray(pixels).convert("L").convert("F")
    small = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    middle = slice(_SIDE // 4, -_SIDE // 4)
    if np.mean(abs(np.diff(small[middle, middle])) > 0.5) < _LEAST_DETAILED:
        return ""
    detail = (small - scipy.ndimage.gaussian_filter(small, _BLUR)).clip(-_STRONGEST, _STRONGEST)
    spectrum = scipy.fft.dctn(detail * _WINDOW)[1:, 1:]
    low, high = spectrum[:_FREQUENCIES, :_FREQUENCIES].ravel()[: 2 * _BITS].reshape(2, _BITS)
    return "~" + np.packbits(low * high > 0).tobytes().hex()


class KnownFrames:
    """Digests to look frames up in. One without a signature is found only if it is equal."""

    def __init__(self, digests: Iterable[str]) -> None:
        self._hashes, self._signatures = _parts(digests)
        self._firsts = self._signatures[:, 0].copy()

    def has_any(self, digests: Iterable[str]) -> bool:
        """Whether any of these frames is a known one, or nearly the same picture."""
        hashes, signatures = _parts(digests)
        return not self._hashes.isdisjoint(hashes) or any(map(self._has_near, signatures))

    def _has_near(self, words: NDArray[np.uint64]) -> bool:
        close = np.flatnonzero(np.bitwise_count(self._firsts ^ words[0]) <= _MOST_DIFFERING_FIRST)
        differing = np.bitwise_count(self._signatures[close] ^ words).sum(axis=1)
        return bool((differing <= _MOST_DIFFERING).any())


def _parts(digests: Iterable[str]) -> tuple[set[str], NDArray[np.uint64]]:
    """The exact hashes, and the signatures as rows of 64-bit words."""
    pairs = [found.groups() if (found := _SIGNED.fullmatch(d)) else (d, "") for d in digests]
    words = np.frombuffer(bytes.fromhex("".join(bits for _, bits in pairs)), np.uint64)
    return {exact for exact, _ in pairs}, words.reshape(-1, _BITS // 64)
