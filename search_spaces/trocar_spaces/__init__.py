"""The search-space format, and the spaces that ship with trocar."""

from trocar_spaces.loading import load_space, shipped_spaces
from trocar_spaces.space import Space
from trocar_spaces.syntax import Overrides

__all__ = ["Overrides", "Space", "load_space", "shipped_spaces"]
