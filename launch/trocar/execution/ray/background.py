"""Calling Ray from threads that the driver can leave behind.

Almost any call to Ray can block for good once the cluster is gone, and no signal interrupts it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

_unfinished: set[Future[Any]] = set()


def in_background(call: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Unlike a `ThreadPoolExecutor`'s threads, this one does not hold up the program's exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except BaseException as error:
            future.set_exception(error)

    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)
    threading.Thread(target=run, daemon=True).start()
    return future


def all_finish(seconds: float) -> bool:
    """Whether all calls in the background end within this time."""
    return not wait(_unfinished.copy(), seconds).not_done
