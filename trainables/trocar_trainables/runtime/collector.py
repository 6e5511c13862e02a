"""Python's garbage collector, in the processes that trocar owns."""

import atexit
import gc


def collect_less_often() -> None:
    """Otherwise a fifth of the time to import PyTorch and MLflow goes into scanning their objects.

    The last scan, as the process ends, is left out.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
