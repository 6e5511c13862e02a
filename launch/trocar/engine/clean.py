"""Freeing the disk that a finished sweep holds."""

import shutil
from collections.abc import Callable
from pathlib import Path

from trocar.home import Home, HomePath
from trocar.record.journal import sole_driver
from trocar.record.record import Record
from trocar.record.standings import winner
from trocar.tracking.ledger import Ledger, run_key
from trocar_trainables import InputError


def clean(
    name: str,
    *,
    home: HomePath = None,
    approve: Callable[[dict[Path, int]], bool] = lambda sizes: True,
) -> dict[Path, int]:
    """Remove a finished sweep's checkpoints, and return the bytes freed by folder.

    The winner's best checkpoint stays, and so does any best one that MLflow has no copy of.
    `approve` is shown what would go, and nothing goes unless it returns True.
    """
    folder = Home.at(home).existing_sweep(name)
    with sole_driver(folder):
        record, ledger = Record.read(folder), Ledger.read(folder)
        if not record.header.finished:
            raise InputError(
                f"the sweep {name!r} needs its checkpoints to resume. Finish it first."
            )
        best, sizes = winner(record), {}
        for trial in record.trials:
            checkpoints, kept = record.checkpoints(folder, trial), None
            if trial.scored:
                epoch, run = trial.best_epoch(record.goal), ledger.runs.get(run_key(trial))
                if trial is best or not run or run.uploaded != epoch:
                    kept = checkpoints.path(epoch)
            for path in checkpoints.folders():
                if path != kept:
                    sizes[path] = sum(f.stat().st_size for f in path.rglob("*") if f.is_file())
        if not approve(sizes):
            return {}
        for path in sizes:
            shutil.rmtree(path)
    return sizes
