"""The files that say what happened in a sweep: the driver's log, and each failure's traceback."""

import os
import re
import traceback
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from trocar.store.home import SweepFolder
from trocar.text import plain, redact
from trocar_trainables.runtime.failures import Failure

_SECRET = re.compile(r"(TOKEN|PASSWORD|SECRET|_KEY)$")
_SHORTEST_SECRET = 6
"""Hiding a shorter value would garble ordinary words and numbers."""


def without_secrets(text: str) -> str:
    """Text without the credentials in its URIs, or those that the environment holds."""
    for name, value in list(os.environ.items()):
        if len(value) >= _SHORTEST_SECRET and _SECRET.search(name):
            text = text.replace(value, f"${name}")
    return redact(text)


def append(log: Path, message: str, error: BaseException | None = None) -> None:
    """Add a message with its time, and the traceback of `error`. A failure to write is ignored."""
    if error:
        message += "\n" + "".join(traceback.format_exception(error)).rstrip()
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    with suppress(OSError), log.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{now} {plain(without_secrets(message))}\n")


def write_traceback(folder: SweepFolder, number: int, failure: Failure) -> None:
    text = f"{failure.cause}\n\n{failure.traceback}".rstrip()
    with suppress(OSError):
        folder.trial(number).mkdir(exist_ok=True)
        folder.traceback(number).write_text(f"{text}\n", "utf-8", "backslashreplace")


def last_output(directory: Path) -> str:
    """The end of what a trial printed, which is where a crash in native code leaves its stack."""
    with suppress(OSError), (directory / "output.log").open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8000))
        return file.read().decode(errors="replace")
    return ""
