"""What Ray's and Slurm's jobs have in common: the home's note of one, and following its log."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from trocar.errors import RunError
from trocar.storage.sweep import SweepStore

_NOTE = "job.json"
PATIENCE = 120
"""The seconds for which `follow` waits for a cluster that has stopped answering."""
_RAYS_OWN = re.compile(
    r"\[[\d :,-]+ [A-Z] \d+ \d+\] .*?\.(cc|h):\d+:"
    r"|[IWEF]\d{4} [\d:.]+ +\d+ \S+:\d+\] |WARNING: All log messages before absl"
    r"|\*\*\* (SIG[A-Z]+ received|StackTrace)|(PC: | +)@ +(0x|\.\.\.)|\S+\(\S*\) \[0x\w+\]"
    r"|[\d :,-]+\tINFO job_manager\.py|Running entrypoint for job "
)
"""The lines of Ray's C++ log, gRPC's, a stack trace in C++, and Ray's remarks on a job."""


class NoAnswerError(RunError):
    """The cluster cannot be asked at present."""


class Job(Protocol):
    @property
    def id(self) -> str: ...

    def exit_code(self) -> int | None:
        """None while the job waits or runs."""

    def log(self) -> str: ...

    def cancel(self) -> None: ...


class Note(NamedTuple):
    """A sweep's latest job."""

    id: str
    place: str
    """The URL of Ray's Jobs API, or the path of a Slurm job's log."""

    @staticmethod
    def read(store: SweepStore) -> "Note | None":
        """A note that was copied from another home names that home's job, and does not count."""
        with suppress(ValueError, TypeError, KeyError):
            saved = json.loads(store.notes.read(_NOTE) or b"")
            if saved["home"] == str(store.home):
                return Note(saved["id"], saved["place"])
        return None

    def write(self, store: SweepStore) -> None:
        store.home.create()
        store.notes.write(_NOTE, json.dumps(self._asdict() | {"home": str(store.home)}).encode())

    @property
    def is_slurms(self) -> bool:
        return self.place.startswith("/")


def follow_log(job: Job, show: Callable[[str], None]) -> int:
    """Pass the lines of a job's log to `show` until the job ends. Returns its exit code."""
    shown, lost = 0, None
    while True:
        try:
            code, lines, lost = job.exit_code(), job.log().split("\n")[:-1], None
        except NoAnswerError as error:
            if not lost:
                show(f"Waiting, since {error}")
            if time.monotonic() - (lost := lost or time.monotonic()) > PATIENCE:
                raise RunError(f"{error} The job may still be running.") from None
        else:
            if new := [line for line in lines[shown:] if not _RAYS_OWN.match(line)]:
                show("\n".join(new))
            shown = max(shown, len(lines))
            if code is not None:
                return code
        time.sleep(2)
