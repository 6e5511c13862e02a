"""What MLflow is known to have of a sweep. Losing this file costs a replay and nothing else."""

import json
from dataclasses import dataclass, field

from trocar.home import SweepFolder
from trocar.record.trial import Trial
from trocar_trainables.files import write_atomically


def run_key(trial: Trial) -> str:
    """MLflow cannot unsay a metric, so a trial whose epochs were replaced gets a new run."""
    return f"{trial.number}-{trial.identity[:8]}-{trial.revision}"


@dataclass
class MirroredRun:
    run_id: str
    epochs: int = 0
    state: str = ""
    status: str = ""
    uploaded: int = 0
    """The epoch whose checkpoint MLflow has."""


@dataclass
class Ledger:
    server: str = ""
    """The tracking URI, without credentials."""
    parent: str | None = None
    runs: dict[str, MirroredRun] = field(default_factory=dict)
    journal_size: int = 0
    """Of the record, when MLflow last had all of it and no driver was at work."""

    @staticmethod
    def read(folder: SweepFolder) -> "Ledger":
        try:
            saved = json.loads(folder.mirror.read_bytes())
        except (FileNotFoundError, ValueError):
            return Ledger()
        runs = {key: MirroredRun(**run) for key, run in saved.pop("runs").items()}
        return Ledger(**saved, runs=runs)

    def is_behind(self, folder: SweepFolder) -> bool:
        return self.journal_size != folder.journal.stat().st_size

    def write(self, folder: SweepFolder) -> None:
        runs = {key: vars(run) for key, run in self.runs.items()}
        write_atomically(folder.mirror, json.dumps(vars(self) | {"runs": runs}).encode())

    def run_id(self, trial: Trial) -> str | None:
        run = self.runs.get(run_key(trial))
        return run.run_id if run else None
