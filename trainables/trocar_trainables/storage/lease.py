"""A lock that ends when its holder falls silent, for where nothing else would end it.

Each contender writes a claim, and goes ahead if it then sees no other. The claims' ages come from
the store's clock alone. It only spares double work: a holder that wakes is not told of its loss.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trocar_trainables.storage.objects import HeldError, Objects, Stat

RENEWAL, EXPIRY = 2, 10
"""In seconds."""


@contextmanager
def lease(
    claims: Objects,
    timeout: float = -1,
    may_delete: bool = False,
    by_force: bool = False,
    name: str = "",
) -> Iterator[None]:
    """Hold the only live claim in a place that has nothing else.

    Raises `HeldError` after `timeout` seconds, once the holder has shown that it lives. With a
    timeout of 0, it looks only once. Unless it `may_delete`, it leaves an empty file, so a
    caller that tries again and again gives each try the same `name`. Take it `by_force` only from
    a holder that is known to be dead.
    """
    own, began, first_seen = name or uuid.uuid4().hex, time.monotonic(), dict[str, float]()

    def withdraw() -> None:
        claims.delete(own) if may_delete else claims.write(own, b"")

    def renew() -> None:
        while not ended.wait(RENEWAL):
            with suppress(OSError):
                claims.write(own, b"held")
        with suppress(OSError):
            withdraw()

    while True:
        claims.write(own, b"held")
        others = claims.files()
        now = others.pop(own).modified if own in others else 0
        if by_force or not (rivals := live_claims(others, now)):
            break
        withdraw()
        is_alive = any(first_seen.setdefault(each, at) < at for each, at in rivals.items())
        if not timeout or (is_alive and 0 < timeout < time.monotonic() - began):
            raise HeldError
        pause(began)
    ended, renewer = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        claims.delete(*others if may_delete else ())
        yield
    finally:
        ended.set()
        renewer.join(EXPIRY)


def live_claims(claims: dict[str, Stat], now: float) -> dict[str, float]:
    """When each was last renewed, by name."""
    return {
        name: claim.modified
        for name, claim in claims.items()
        if claim.size and now - claim.modified < EXPIRY and not name.startswith(".")
    }


def pause(waiting_since: float) -> None:
    """Sleep before another try: longer after a long wait, and never in step with a rival."""
    waited = time.monotonic() - waiting_since
    time.sleep(random.SystemRandom().uniform(0.2, 1) * min(2, 0.1 + waited / 10))
