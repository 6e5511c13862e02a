"""The files of each trial's run: its configuration, its traceback, its pictures and checkpoint."""

from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking import entries
from trocar.tracking.mirror.checkpoint_copy import CheckpointCopy
from trocar.tracking.mirror.runs import Runs
from trocar.tracking.mirror.sync_state import MirroredRun, SyncState, run_key
from trocar_spaces.syntax import dump_yaml
from trocar_trainables.hashing import digest

_CONFIG = "config.yaml"


class Uploads:
    """Sends trials' files over one connection, checking each checkpoint's copy only once."""

    def __init__(
        self, runs: Runs, record: Record, store: SweepStore, sync_state: SyncState
    ) -> None:
        self._runs, self._record, self._store, self._sync_state = runs, record, store, sync_state
        self._checked: dict[str, tuple[int, bool]] = {}
        """For each run that was checked: the trial's epochs then, and whether it was kept."""

    def has_texts(self, trial: Trial) -> bool:
        run = self._run(trial)
        return not run or run.texts == self._texts_digest(trial)

    def send_texts(self, trial: Trial) -> None:
        if run := self._run(trial):
            sent, artifacts = self._texts_digest(trial), self._runs.artifacts(run.run_id)
            # A format-1 sweep's file holds defaults that its record lacks, so it stays.
            is_stored = self._record.header.began_as == 1 and _CONFIG in artifacts.sizes()
            if not (run.texts or is_stored):
                artifacts.write(_CONFIG, dump_yaml(entries.trial_config(self._record, trial)))
            if failure := trial.failure:
                artifacts.write("traceback.txt", failure.traceback or failure.cause)
            run.texts = sent

    def has_checkpoint(self, trial: Trial, is_kept: bool) -> bool:
        run = self._run(trial)
        if not run or not trial.history or self._record.state(trial) == "running":
            return True
        return self._checked.get(run.run_id) == (trial.epochs, is_kept)

    def send_checkpoint(self, trial: Trial, is_kept: bool) -> None:
        """Store the best checkpoint of a trial that is worth keeping, or else only its pictures."""
        if not (run := self._run(trial)):
            return
        epochs, best = trial.epochs, trial.best_epoch(self._record.goal)
        checkpoints = self._record.checkpoints(self._store, trial)
        copy = CheckpointCopy(self._runs.artifacts(run.run_id), checkpoints, best)
        if is_kept:
            run.uploaded = run.pictures = best
            copy.store()
        elif run.uploaded or run.pictures != best:
            if run.pictures == best:
                copy.remove()
            else:
                copy.store_pictures()
            run.uploaded, run.pictures = 0, best
        self._checked[run.run_id] = epochs, is_kept

    def _run(self, trial: Trial) -> MirroredRun | None:
        return self._sync_state.runs.get(run_key(trial))

    def _texts_digest(self, trial: Trial) -> str:
        return digest([trial.failure.cause])[:8] if trial.failure else "config"
