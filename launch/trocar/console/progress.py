"""A running sweep's progress: a live leaderboard in a terminal, plain lines anywhere else."""

import math
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from rich.console import Group
from rich.live import Live
from rich.text import Text

from trocar.console.status import leaderboard
from trocar.console.terminal import console
from trocar.search.halving import rungs
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import breach_text, duration, number, plain, without_secrets
from trocar_trainables.wording import counted


class Display:
    """The `Listener` that shows a sweep in the terminal, and copies its messages to a log file."""

    def __init__(self, quiet: bool) -> None:
        self._console = console()
        self._console.quiet = quiet
        self._live: Live | None = None
        self._refreshed = 0.0
        self._unlogged: deque[str] = deque()
        self.store: SweepStore | None = None
        """Once this is set, every message goes to its log, even when quiet."""

    def log(self, message: str, error: BaseException | None = None) -> None:
        """Write to the log alone."""
        if error:
            message += "\n" + "".join(traceback.format_exception(error)).rstrip()
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        self._unlogged.append(f"{now} {plain(without_secrets(message))}")
        while self.store and self._unlogged:
            self.store.log(self._unlogged.popleft())

    def tell(self, message: str) -> None:
        self.log(message)
        # The sweep goes on even if its terminal or pipe has been closed.
        with suppress(OSError):
            self._console.print(plain(message))

    @contextmanager
    def following(self, record: Record) -> Iterator[None]:
        """Show this record's progress during the block."""
        self._record = record
        self._refreshed = time.monotonic()
        if not self._console.is_terminal:
            yield
            return
        self._console.soft_wrap = False
        with Live(console=self._console, auto_refresh=False, transient=True) as self._live:
            yield
        self._live, self._console.soft_wrap = None, True

    def epoch(self, trial: Trial) -> None:
        objective, last = self._record.goal.objective, trial.history[-1]
        (self.log if self._live else self.tell)(
            f"trial {trial.number} epoch {trial.epochs}/{self._record.space.budget.epochs}: "
            f"{objective} {number(last.metrics[objective])} ({duration(last.seconds)})"
            + breach_text(self._record.goal.broken(last.metrics))
        )

    def refresh(self, seconds: float, workers: int) -> None:
        if time.monotonic() - self._refreshed < (1 if self._live else 60):
            return
        self._refreshed = time.monotonic()
        record = self._record
        total = "" if math.isinf(record.space.trials) else f" of {record.space.trials:.0f}"
        left = seconds_left(record, seconds, workers)
        epochs = counted(sum(trial.epochs for trial in record.trials), "epoch")
        stage = f"at trial {len(record.searched)}{total}"
        if any(t.confirms is not None and record.state(t) == "running" for t in record.trials):
            stage = "confirming the finalists"
        line = f"{record.space.name}: {stage}, {epochs} done, {duration(seconds)} gone" + (
            "" if math.isinf(left) else f", about {duration(left)} left"
        )
        if self._live:
            self._live.update(Group(leaderboard(record, 8), Text(line, style="bold")), refresh=True)
        else:
            self.tell(line)


def seconds_left(record: Record, seconds: float, workers: int) -> float:
    """Estimate the time left from the epochs that halving spends. Infinite if unknown."""
    space = record.space
    hours = max(0.0, space.budget.hours * 3600 - seconds) if space.budget.hours else math.inf
    done = sum(trial.epochs for trial in record.trials)
    if not done:
        return hours
    steps = rungs(space)
    planned = sum(
        max(1.0, space.trials / space.search.reduction**level) * (rung - below)
        for level, (below, rung) in enumerate(zip([0, *steps], steps, strict=False))
    )
    if space.confirm:
        planned += space.finalists * space.confirm.repeats * space.budget.epochs
    owed = sum(max(0, t.target - t.epochs) for t in record.trials if not t.failure)
    pace = sum(trial.seconds for trial in record.trials) / done
    return min(hours, max(planned - done, owed) * pace / max(1, workers))
