"""What a sweep or one of its trials has logged."""

from trocar.storage.sweep import SweepStore
from trocar.store.trial import Trial
from trocar_trainables.runtime.worker import OUTPUT_LOG


def log_text(store: SweepStore, trial: Trial | None, last: int | None = None) -> str:
    """The drivers' log, or a trial's output and then its traceback. `last` limits the bytes."""
    content = store.trial(trial.number).read(OUTPUT_LOG, last) if trial else store.read_log(last)
    # A progress bar redraws its line after each carriage return.
    text = (content or b"").decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    failure = trial.failure if trial else None
    return text + (f"{failure.traceback or failure.cause}".rstrip() + "\n" if failure else "")
