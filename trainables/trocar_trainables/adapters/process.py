"""A running script: its environment, its output and messages, and freezing and ending it."""

import json
import os
import re
import select
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.runtime import processes
from trocar_trainables.runtime.failures import Failure

_TICK = 0.01
"""The seconds for which `poll` waits."""
_BLOCK = 1 << 16
"""The bytes read at once. Of a longer line, a pattern sees only the end."""
_LONGEST_LOG = 20 << 20
"""Once a trial's log has this many bytes, it gets only the end of further output."""
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
"""Colours, and moves of the cursor."""


class Process:
    """Starts `run` in a session of its own, with these variables. An empty one is unset."""

    def __init__(
        self, run: Callable[[Path], None], folder: Path, variables: dict[str, str]
    ) -> None:
        self._cleanup = ExitStack()
        # In /tmp, because a socket's path must stay under about 100 bytes.
        scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self._listener = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(address := str(scratch / "socket"))
        self._listener.listen()
        self._output, written = os.pipe()
        self._cleanup.callback(os.close, self._output)
        os.set_blocking(self._output, False)

        def start() -> None:
            os.setsid()
            processes.die_with_parent()
            for descriptor in (1, 2):
                os.dup2(written, descriptor)
            for name, value in (variables | {hooks.ADDRESS: address}).items():
                os.environ.pop(name, None)
                os.environ.update({name: value} if value else {})
            try:
                os.chdir(folder)
                run(scratch)
            except Exception as error:
                hooks.send(failure=asdict(Failure.of(error, scratch)))
                raise

        self._process = psutil.Process(processes.fork(start))
        os.close(written)
        self.code: int | None = None
        """Its exit code, once it has ended and all its output is read."""
        self._sender: socket.socket | None = None
        self._frozen: list[psutil.Process] = []
        self._line = self._tail = b""
        self._is_redrawn = False
        """Whether the unfinished line began with a carriage return."""
        self._unlogged = 0

    def poll(self) -> tuple[str, dict[str, Any]]:
        """Let it go on, and wait a moment for whole lines of output, and for a message.

        A message's sender waits until the next call.
        """
        self._release()
        ready = select.select([self._output, self._listener.fileno()], [], [], _TICK)[0]
        block = self._read()
        if block:
            return self._whole_lines(block), {}
        if self._listener.fileno() in ready:
            self._sender = self._listener.accept()[0]
            with self._sender.makefile("rb") as message, suppress(ValueError):
                return "", json.load(message)
        if block is None and self._is_redrawn and self._line:
            return self._whole_lines(b"\n"), {}  # Its end would come only with the next epoch.
        with suppress(psutil.TimeoutExpired):
            code = self._process.wait(0 if block is None else _TICK)
            processes.end_descendants()
            if block := self._read():
                return self._whole_lines(block), {}
            self.code = int(code or 0)
            return self._whole_lines(b"\n"), {}
        return "", {}

    def freeze(self) -> None:
        """Keep it from training on until the next `poll`, unless it is waiting for that anyway."""
        if not (self._sender or self._frozen):
            self._frozen = processes.descendants()
            self._signal_frozen(psutil.Process.suspend)

    def open_files(self) -> set[str]:
        found: set[str] = set()
        for process in self._frozen or processes.descendants():
            with suppress(psutil.Error):
                found.update(file.path for file in process.open_files())
        return found

    def last_lines(self, count: int) -> str:
        """As a terminal would show them, where a progress bar is one line."""
        lines = (line.rstrip().rpartition("\r")[2] for line in _text(self._tail).split("\n"))
        return "\n".join([line[-300:] for line in lines if line][-count:])

    def close(self) -> None:
        if self._sender:
            with suppress(OSError):
                self._sender.send(b"!")  # It may not go on.
        processes.end_descendants()
        self._read()
        self._release()
        self._cleanup.close()
        if self._unlogged:
            end = self._tail[-self._unlogged :]
            os.write(1, b"\n[%d bytes are left out]\n" % (self._unlogged - len(end)) + end)

    def _release(self) -> None:
        if self._sender:
            self._sender.close()
        self._signal_frozen(psutil.Process.resume)
        self._sender, self._frozen = None, []

    def _signal_frozen(self, send: Callable[[psutil.Process], None]) -> None:
        for process in self._frozen:
            with suppress(psutil.Error):
                send(process)

    def _read(self) -> bytes | None:
        """Copy what it has printed to this process's own output. None if there is nothing yet."""
        try:
            block = os.read(self._output, _BLOCK)
        except BlockingIOError:
            return None
        self._tail = (self._tail + block)[-_BLOCK:]
        if os.fstat(1).st_size < _LONGEST_LOG:
            os.write(1, block)
        else:
            self._unlogged += len(block)
        return block

    def _whole_lines(self, block: bytes) -> str:
        text = self._line + block
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._line = text[end:][-_BLOCK:]
        self._is_redrawn = text[end - 1 : end] == b"\r" if end else self._is_redrawn
        return _text(text[:end]).replace("\r", "\n")


def _text(output: bytes) -> str:
    return _ESCAPES.sub("", output.decode(errors="replace"))
