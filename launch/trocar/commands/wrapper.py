"""What every public function does around its own work."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from trocar.console.terminal import print_log
from trocar.errors import DiskFullError, disk_full, full_folder
from trocar.store.home import Home
from trocar_trainables.errors import InputError
from trocar_trainables.runtime.failures import says_disk_full


def as_command(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a group's home writable by the group, and report a full disk as that.

    Each library has its own error for a full disk, and many of those do not mention it.
    """
    print_log()

    @functools.wraps(function)
    def command(*arguments: Any, **options: Any) -> Any:
        if "home" not in (function.__kwdefaults__ or {}):
            return function(*arguments, **options)
        home, out = Home.at(options.get("home")), options.get("out")
        try:
            # What is written to `out` is the user's own, and may show patients.
            with nullcontext() if out else home.sharing():
                return function(*arguments, **options)
        except (DiskFullError, BrokenPipeError):
            raise
        except Exception as error:
            paths = (getattr(error, "filename", None), out)
            suspects = [Path(path).absolute() for path in paths if isinstance(path, str | Path)]
            # Bad input is bad on any disk, unless it is another error in other words.
            has_other_cause = isinstance(error, InputError) and not _is_storage(error.__context__)
            if says_disk_full(error) or (not has_other_cause and full_folder(home.root, suspects)):
                raise disk_full(home.root, suspects) from error
            raise

    return command


def _is_storage(error: BaseException | None) -> bool:
    """SQLite also reports a full disk as an I/O error, or as a file that it cannot open."""
    return "sqlite3.OperationalError" in str(error)
