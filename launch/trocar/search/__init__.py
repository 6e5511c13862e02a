"""Deciding what to train next. Nothing here knows of Ray."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trocar.search.simulation import simulate

__all__ = ["simulate"]


def __getattr__(name: str) -> Any:
    """Import `simulate` on first use, so that `import trocar` stays quick."""
    if name != "simulate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trocar.search.simulation import simulate

    return simulate
