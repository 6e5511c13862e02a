"""How much disk files take, and what the user is told when a disk is full or closed to them.

Hard links, such as a local MLflow's checkpoints, count once.
"""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trocar.errors import DiskFullError, RunError
from trocar_trainables import InputError
from trocar_trainables.storage.disk import free_bytes, is_full, says_disk_full
from trocar_trainables.storage.objects import Objects, StoreError


class Disks:
    """The disks that a command writes to: the home's, the temporary folders' and `others`'."""

    def __init__(self, home: Path, others: Iterable[Path] = ()) -> None:
        self._home, self._others = home, list(others)

    def free(self) -> float:
        """The bytes that the home's sweeps have left, or infinity if that is unknown."""
        return free_bytes(self._home / "sweeps")

    def are_full(self, cause: BaseException | str | None = None) -> bool:
        """Whether one is full now, or this error or message says that one was."""
        return isinstance(cause, DiskFullError) or says_disk_full(cause) or bool(self._full())

    def require_room(self, cause: BaseException | None = None) -> None:
        """Raise `DiskFullError` if `are_full`, as before work that would fail at length."""
        if self.are_full(cause):
            raise self.error() from cause

    def error(self) -> DiskFullError:
        # What failed may have removed its own files since, so the disk need not be full any more.
        folder = self._full() or min([*self._others, self._home], key=free_bytes)
        ours = folder.is_relative_to(self._home)
        return DiskFullError(
            f"The disk that holds {self._home if ours else folder} is full. Free some space"
            + " (`trocar clean` and `trocar delete` do)" * ours
            + ", then run the same command. What was done so far is kept."
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """In this block, say plainly if a disk is full, or the home is away or closed."""
        try:
            yield
        except (DiskFullError, BrokenPipeError):
            raise
        except StoreError as error:
            raise (InputError if error.is_refusal else RunError)(str(error)) from None
        except Exception as error:
            file = getattr(error, "filename", None)
            named = [Path(file).absolute()] if isinstance(file, str | Path) else []
            is_refused = getattr(error, "errno", None) in (errno.EACCES, errno.EROFS)
            if is_refused and named and named[0].is_relative_to(self._home):
                raise RunError(
                    f"{error}. Ask the home's owner for access, or give another --home."
                ) from error
            # A full disk explains bad input only where SQLite took it for a file it cannot open.
            by_sqlite = "sqlite3.OperationalError" in str(error.__context__)
            if not isinstance(error, InputError) or by_sqlite or says_disk_full(error):
                Disks(self._home, [*named, *self._others]).require_room(error)
            raise

    def _full(self) -> Path | None:
        scratch = (Path(os.environ.get(name) or "/tmp") for name in ("TMPDIR", "RAY_TMPDIR"))
        folders = [*self._others, self._home, *sorted(self._home.glob("*/")), *scratch]
        return next(filter(is_full, folders), None)


def size_text(size: float) -> str:
    for unit, bytes_ in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= bytes_:
            return f"{size / bytes_:.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


def size_of(*folders: Path) -> int:
    """The bytes that the files in these folders take together."""
    files = (file for folder in folders for file in _files(folder))
    return sum({(file.st_dev, file.st_ino): file.st_size for file in files}.values())


def stored_size(*places: Objects) -> int:
    """As `size_of`, for places of one home."""
    if places and places[0].is_remote:
        return sum(stat.size for place in places for stat in place.files().values())
    return size_of(*(place.local() for place in places))


def freed_by(folders: Iterable[Path]) -> dict[Path, int]:
    """The bytes that removing these folders would free. A file linked elsewhere frees none."""
    links: Counter[tuple[int, int]] = Counter()
    freed = {}
    for folder in folders:
        freed[folder] = 0
        for file in _files(folder):
            links[file.st_dev, file.st_ino] += 1
            if links[file.st_dev, file.st_ino] == file.st_nlink:
                freed[folder] += file.st_size
    return freed


def _files(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            # A running sweep removes files at any time.
            with suppress(FileNotFoundError):
                yield Path(parent, name).lstat()
