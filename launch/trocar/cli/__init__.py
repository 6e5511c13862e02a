"""The command line. Each command is a thin call of a function in `trocar`."""

from trocar.cli import models, sweeps
from trocar.cli.base import main

__all__ = ["main", "models", "sweeps"]
