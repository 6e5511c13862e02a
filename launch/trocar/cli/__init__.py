"""The command line. Each command is a thin call of a function in `trocar`."""

from trocar.cli import jobs, models, sweeps, watching
from trocar.cli.base import main

__all__ = ["jobs", "main", "models", "sweeps", "watching"]
