"""The file `mlflow.json`, which notes how much of a sweep MLflow had when it was last asked.

Runs can be deleted in MLflow at any time, so this file never decides that a checkpoint can go. If
it is lost, the next command rebuilds it from MLflow.
"""

import json
from dataclasses import dataclass, field

from trocar.storage.sweep import SweepStore
from trocar.store.trial import Trial
from trocar.tracking.database import own_name
from trocar.tracking.migrations import upgrade_sync_state

STATE_FILE = "mlflow.json"


def run_key(trial: Trial) -> str:
    """What identifies a trial's run.

    It changes when epochs are retrained to other values, since MLflow cannot replace a metric.
    """
    return f"{trial.number}-{trial.identity[:8]}-{trial.revision}"


@dataclass
class MirroredRun:
    """How much of one trial MLflow has."""

    run_id: str
    epochs: int = 0
    state: str = ""
    status: str = ""
    uploaded: int = 0
    """The epoch whose checkpoint was last sent, even in part."""
    pictures: int = 0
    """The epoch whose pictures were last sent."""
    texts: str = ""
    """A digest of what `config.yaml` and `traceback.txt` were last written from."""
    script: str = ""
    """Stands for a script's trial as it was when its files and logs were last sent."""
    files_changed: int = 0
    """When the newest of those files had changed, in nanoseconds."""


@dataclass
class SyncState:
    """How much of one sweep MLflow has."""

    server: str = ""
    """The tracking URI, without credentials."""
    parent: str | None = None
    """The id of the sweep's own run."""
    runs: dict[str, MirroredRun] = field(default_factory=dict)
    journal_size: int = 0
    """The record's version when MLflow last had all of it, and no driver was running."""
    former: dict[str, str] = field(default_factory=dict)
    """The sweep's own run in each MLflow that it was sent to before this one, by URI."""
    experiment: str = ""
    """The id of the experiment that holds its runs."""

    @staticmethod
    def read(store: SweepStore) -> "SyncState":
        try:
            saved = json.loads(store.notes.read(STATE_FILE) or b"")
        except ValueError:
            return SyncState()
        saved = upgrade_sync_state(saved)
        runs = {key: MirroredRun(**run) for key, run in saved.pop("runs").items()}
        if saved.pop("is_own"):
            # The home may have been moved since.
            saved["server"] = own_name(store.home)
        return SyncState(**saved, runs=runs)

    def parents(self) -> dict[str, str]:
        """The sweep's own run in every MLflow that has one, by URI."""
        return self.former | ({self.server: self.parent} if self.parent else {})

    def is_behind(self, store: SweepStore) -> bool:
        return self.journal_size != store.journal_version()

    def write(self, store: SweepStore) -> None:
        runs = {key: vars(run) for key, run in list(self.runs.items())}
        is_own = self.server == own_name(store.home)
        saved = vars(self) | {"runs": runs, "is_own": is_own}
        store.notes.write(STATE_FILE, json.dumps(saved).encode())

    def run(self, trial: Trial) -> MirroredRun | None:
        return self.runs.get(run_key(trial))

    def run_id(self, trial: Trial) -> str | None:
        return run.run_id if (run := self.run(trial)) else None
