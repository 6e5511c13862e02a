"""The checks and error handling that all public functions share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trocar.console.terminal import print_log
from trocar.errors import DiskFullError, disk_full, full_folder
from trocar.execution.proxies import direct_loopback
from trocar.store.home import Home, refuse_uri
from trocar_trainables.errors import InputError
from trocar_trainables.runtime.failures import says_disk_full


def as_command(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a public function.

    The wrapper refuses a URI as `out`, keeps loopback traffic from a proxy, and keeps a group's
    home open to the group. It also turns any error that a full disk caused into `DiskFullError`,
    since each library has its own error for that, and many of those do not mention the disk.
    """
    print_log()
    signature = inspect.signature(function)

    @functools.wraps(function)
    def command(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options).arguments
        if out := given.get("out"):
            refuse_uri(out, "--out must be a local path", "Write there, then copy the result.")
        if "home" not in signature.parameters:
            with direct_loopback():
                return function(*arguments, **options)
        home = Home.at(given.get("home"))
        try:
            # Files written to `out` may show patients, so they are not opened to the group.
            with direct_loopback(), home.sharing(keep_umask=bool(out)):
                return function(*arguments, **options)
        except (DiskFullError, BrokenPipeError):
            raise
        except Exception as error:
            paths = (getattr(error, "filename", None), out)
            suspects = [Path(path).absolute() for path in paths if isinstance(path, str | Path)]
            # A full disk does not explain an `InputError`, unless that wraps an error of SQLite's.
            has_other_cause = isinstance(error, InputError) and not _is_storage(error.__context__)
            if says_disk_full(error) or (not has_other_cause and full_folder(home.root, suspects)):
                raise disk_full(home.root, suspects) from error
            raise

    return command


def _is_storage(error: BaseException | None) -> bool:
    """SQLite also reports a full disk as an I/O error, or as a file that it cannot open."""
    return "sqlite3.OperationalError" in str(error)
