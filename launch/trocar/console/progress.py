"""A running sweep's progress: a live leaderboard in a terminal, plain lines anywhere else."""

import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from rich.console import Group
from rich.live import Live
from rich.text import Text

from trocar.analysis.progress import progress, progress_line, worker_lines
from trocar.console.status import leaderboard
from trocar.console.terminal import console
from trocar.storage.sweep import SweepStore
from trocar.store.pulse import Pulse
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import breach_text, duration, number, plain, without_secrets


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
        self.step(
            f"trial {trial.number} epoch {trial.epochs}/{self._record.space.budget.epochs}: "
            f"{objective} {number(last.metrics[objective])} ({duration(last.seconds)})"
            + breach_text(self._record.goal.broken(last.metrics))
        )

    def step(self, message: str) -> None:
        (self.log if self._live else self.tell)(message)

    def refresh(self, pulse: Pulse) -> None:
        """Call this as often as you like."""
        if time.monotonic() - self._refreshed < (1 if self._live else 60):
            return
        self._refreshed, record = time.monotonic(), self._record
        found = progress(record, pulse)
        line = f"{record.space.name}: {progress_line(record, found)}"
        if self._live:
            workers = (Text(plain(each)) for each in worker_lines(record, found))
            shown = Group(leaderboard(record, 8), *workers, Text(line, style="bold"))
            self._live.update(shown, refresh=True)
        else:
            self.tell(line)
