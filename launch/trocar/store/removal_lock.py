"""The lock that `clean` and `delete` hold while they remove a sweep's files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock

from trocar.store.home import SweepFolder
from trocar.store.journal import sole_driver
from trocar_trainables.runtime.failures import says_disk_full


@contextmanager
def removal_lock(folder: SweepFolder) -> Iterator[None]:
    """Hold the sweep's lock, even if the disk has no room for the note of who holds it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(sole_driver(folder))
        except OSError as error:
            if not says_disk_full(error):
                raise
            stack.enter_context(FileLock(folder.lock, timeout=2))
        yield
