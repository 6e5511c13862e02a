import time
from pathlib import Path


def wait(path):
    """Hold the trial for as long as the file is there."""
    while Path(path).exists():
        time.sleep(0.1)
