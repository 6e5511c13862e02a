"""The search-space format, and the spaces that ship with trocar."""

from trocar_spaces.loading import load_space, shipped_spaces
from trocar_spaces.space import Space

__all__ = ["Space", "load_space", "shipped_spaces"]
