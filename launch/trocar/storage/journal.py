"""A record as it is stored: a numbered log, with a line of Optuna's journal for each change.

Entry N is `log/N`, and is created only if absent. A new driver creates the next entry as its fence,
so the old driver's next write fails. Fences stay for ever. Other entries go once `log/N.all` holds
all up to N. `record.jsonl` is a copy of that for Optuna's tools, and is read only for want of one.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from optuna.storages.journal import BaseJournalBackend, JournalStorage

from trocar.errors import RunError
from trocar.storage.log import COPY, LOG, is_fence, numbered
from trocar_trainables import InputError
from trocar_trainables.storage.client import in_parallel
from trocar_trainables.storage.objects import Objects

_END = b"# end\n"
"""Closes each entry and snapshot, so that one which was cut off is noticed."""
_ENTRIES_PER_SNAPSHOT = 200
_GATHERING_SECONDS = 0.01
_SURE_SECONDS = 8
"""For this long after a write or a look, a driver takes it that it has no successor."""


class FencedError(RunError):
    """Another driver has taken the sweep over."""


@dataclass(frozen=True)
class _Stored:
    """The log as it was at one moment."""

    lines: list[bytes]
    changes: list[dict[str, Any]]
    last: int
    """The highest number in use."""
    lost: bytes | None = None
    """If it is damaged: all that follows the part that is whole."""

    @staticmethod
    def read(sweep: Objects) -> "_Stored":
        found, before = _Stored._look(sweep), None
        # A driver may have replaced entries by a snapshot meanwhile.
        while found.lost is not None and found != before:
            found, before = _Stored._look(sweep), found
        return found

    @staticmethod
    def _look(sweep: Objects) -> "_Stored":
        listed = numbered(sweep.files(LOG))
        base = max((number for name, (number, _) in listed.items() if "." in name), default=0)
        last = max((number for number, _ in listed.values()), default=0)
        first = sweep.read(_key(base, ".all") if base else COPY) or b""
        if not base:
            # Releases 0.1.0 and 0.2.0 appended to that file, and could leave half a line.
            first = first[: first.rfind(b"\n") + 1 if last else None] + _END
        later = in_parallel(lambda number: sweep.read(_key(number)), range(base + 1, last + 1))
        found = _Stored._parse([first, *later], last)
        if base and found.lost is not None:
            # The copy may be of an earlier snapshot, so no entry can follow it.
            copy = _Stored._parse([sweep.read(COPY) or b"", *later], last)
            return max(found, copy, key=lambda each: len(each.lines))
        return found

    @staticmethod
    def _parse(parts: list[bytes | None], last: int) -> "_Stored":
        lines, changes = [], []
        for index, part in enumerate(parts):
            *whole, _ = (part or b"").split(b"\n")
            for position, line in enumerate(whole):
                try:
                    if not line.startswith(b"#"):
                        changes.append(json.loads(line))
                        lines.append(line + b"\n")
                except ValueError:
                    whole = whole[:position]
                    break
            if whole[-1:] != [_END.strip()]:
                rest = b"".join(each or b"" for each in parts[index:])
                return _Stored(lines, changes, last, rest[sum(len(x) + 1 for x in whole) :])
        return _Stored(lines, changes, last)


def _key(number: int, suffix: str = "") -> str:
    return f"{LOG}/{number:09d}{suffix}"


class Log(BaseJournalBackend):
    """Holds all changes in memory. Another thread stores the new ones, several to an entry."""

    def __init__(self, sweep: Objects, name: str, stored: _Stored) -> None:
        self._sweep, self._name = sweep, name
        self._lines, self._changes = stored.lines, stored.changes
        self._last, self._stored = stored.last, len(stored.lines)
        self._fence: tuple[str, bytes] | None = None
        self._entries = 0
        self._waiting_since, self._sure_at = 0.0, time.time()
        self._error: Exception | None = None
        self._writer: threading.Thread | None = None
        self.turn = threading.Condition()
        """Changes that are made while this is held go into one entry."""
        self.defers = False
        """Whether a change counts as made before it is stored."""

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._changes[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log, separators=(",", ":")).encode() + b"\n" for log in logs]
        with self.turn:
            self.check()
            self._waiting_since = self._waiting_since or time.monotonic()
            self._lines += lines
            self._changes += map(json.loads, lines)
            self._wake_writer()
        if not self.defers:
            self.flush()

    def check(self) -> None:
        if self._error:
            raise self._error

    def flush(self, lag: float = 0, check: Callable[[], None] = lambda: None) -> None:
        """Wait until all changes are stored, unless none is older than `lag`. `check` may raise.

        A driver that has been silent for a while also looks for a successor, as it may have slept.
        """
        with self.turn:
            wanted = len(self._lines)
            if self._unsure_for() > _SURE_SECONDS / 2:
                self._wake_writer()
            while (self._stored < wanted and time.monotonic() - self._waiting_since >= lag) or (
                self._unsure_for() > _SURE_SECONDS + lag
            ):
                self.check()
                check()
                self._wake_writer()
                self.turn.wait(0.1)
            self.check()

    def _unsure_for(self) -> float:
        # By the wall clock, which goes on while a laptop sleeps.
        return time.time() - self._sure_at if self.defers else 0

    def _wake_writer(self) -> None:
        if not self._writer:
            self._writer = threading.Thread(target=self._write, name="record", daemon=True)
            self._writer.start()

    def fence(self) -> bool:
        """Take the next number. False if the log has grown since it was read."""
        key = _key(number := self._last + 1)
        self._sweep.local(LOG).mkdir(parents=True, exist_ok=True)
        if not self._sweep.create(key, content := _new_fence()):
            return False
        if self._sweep.create(key, _new_fence()):
            self._sweep.delete(key)
            raise InputError(
                f"the store of {self._sweep.address()} overwrites an object that is to be created "
                "only if absent, so two drivers could both go on. Use one that honours "
                "If-None-Match."
            )
        # The number may have been free only because a snapshot has replaced its entry.
        listed = numbered(self._sweep.files(LOG))
        if any("." in name and covered >= number for name, (covered, _) in listed.items()):
            return False
        self._last, self._fence = number, (key, content)
        return True

    def snapshot(self, is_due: bool = False) -> None:
        """Put all stored changes into one file. Call it only while nothing is being written."""
        if not (self._entries or is_due):
            return
        content, self._entries = b"".join(self._lines[: self._stored]), 0
        self._sweep.write(own := _key(self._last, ".all"), content + _END)
        spare = [
            f"{LOG}/{name}"
            for name, (number, stat) in numbered(self._sweep.files(LOG)).items()
            if number <= self._last and ("." in name or not is_fence(stat))
        ]
        self._sweep.delete(*(key for key in spare if key != own))
        self._sweep.write(COPY, content)

    def _write(self) -> None:
        try:
            while True:
                time.sleep(_GATHERING_SECONDS * self.defers)
                with self.turn:
                    lines, taken = self._lines[self._stored :], time.monotonic()
                    if not lines and self._unsure_for() < _SURE_SECONDS / 2:
                        self._writer, self._waiting_since = None, 0
                        return
                if not self._extend(lines):
                    raise FencedError(
                        f"another driver has taken over {self._name}, so this one has stopped."
                    )
                with self.turn:
                    self._stored, self._waiting_since = self._stored + len(lines), taken
                    self._sure_at = time.time()
                    self.turn.notify_all()
                if self._entries >= _ENTRIES_PER_SNAPSHOT:
                    self.snapshot()
        except Exception as error:
            self._error = error

    def _extend(self, lines: list[bytes]) -> bool:
        """Store these, if any, as the next entry. False if its number is taken."""
        # While this driver slept, the sweep may have been deleted and another begun in its place.
        is_unsure = self._unsure_for() >= _SURE_SECONDS / 2
        if is_unsure and self._fence and self._sweep.read(self._fence[0]) != self._fence[1]:
            return False
        if not lines:
            return self._sweep.read(_key(self._last + 1)) is None
        if not (self._fence or self.fence()):
            return False
        if is_ours := self._sweep.create(_key(self._last + 1), b"".join(lines) + _END):
            self._last, self._entries = self._last + 1, self._entries + 1
        return is_ours

    def close(self, seconds: float | None) -> None:
        """Store the rest, and leave a snapshot. Gives up after `seconds`."""
        self.defers = False

        def finish() -> None:
            if writer := self._writer:
                writer.join()
            # The entries hold it all, if there is no room for this.
            with suppress(OSError):
                if not self._error:
                    self.snapshot()

        (thread := threading.Thread(target=finish, daemon=True)).start()
        thread.join(seconds)


def _new_fence() -> bytes:
    return b"# %s\n" % uuid.uuid4().hex.encode() + _END


class Journal(JournalStorage):
    """A sweep's record as it was when opened. Writing to it fences other writers."""

    def __init__(self, log: Log, was_cut_off: bool = False) -> None:
        super().__init__(log)
        self.log, self.was_cut_off = log, was_cut_off

    @staticmethod
    def read(sweep: Objects, name: str, whole_part: bool) -> "Journal":
        """Raises `InputError` if it is damaged, unless its `whole_part` will do."""
        stored = _Stored.read(sweep)
        # An end that was merely cut off reads as an earlier moment.
        lost = [line for line in (stored.lost or b"").splitlines() if not line.startswith(b"#")]
        if len(lost) > 1 and not whole_part:
            raise InputError(
                f"the record in {sweep.address()} is damaged. Run the sweep again, and it resumes "
                "from what is whole."
            )
        return Journal(Log(sweep, name, stored))

    @staticmethod
    @contextmanager
    def taken_over(sweep: Objects, name: str) -> Iterator["Journal"]:
        """Fence any earlier driver, and drop all from the first damage on.

        In the block, changes are stored in the background. `Log.flush` waits for them.
        """
        while not (log := Log(sweep, name, stored := _Stored.read(sweep))).fence():
            pass
        if stored.lost is not None:
            sweep.write("record.damaged", stored.lost)
            log.snapshot(is_due=True)
        log.defers = True
        try:
            yield Journal(log, stored.lost is not None)
            log.flush()
        except BaseException:
            log.close(10)
            raise
        log.close(None)
