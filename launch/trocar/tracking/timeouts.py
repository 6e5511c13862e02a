"""How long a request to an MLflow server may go unanswered.

A short limit notices a dead server. But a server answers an upload only once it has stored the
file, and may fetch a whole file before it starts a download, so transfers get a longer one.
MLflow reads the limit from the environment for each request, which all threads share.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"
USUAL_SECONDS = 20
_UNKNOWN_SIZE = 2 * 10**9
_SLOWEST_BYTES_PER_SECOND = 10**6

_lock = threading.Lock()
_limits: list[int] = []
"""The usual limit, then those of the transfers that are under way."""


@contextmanager
def transferring(size: int = _UNKNOWN_SIZE) -> Iterator[None]:
    """Allow for sending or fetching this many bytes."""
    limit = 120 + size // _SLOWEST_BYTES_PER_SECOND
    with _lock:
        if len(_limits) < 2:
            _limits[:] = [int(os.environ.get(VARIABLE, USUAL_SECONDS))]
        _limits.append(limit)
        os.environ[VARIABLE] = str(max(_limits))
    try:
        yield
    finally:
        with _lock:
            del _limits[_limits.index(limit, 1)]
            os.environ[VARIABLE] = str(max(_limits))
