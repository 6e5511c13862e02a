"""Run by `test_disk.py` with a small file system. Prints the error that each writer raises."""

import errno
import json
import shutil
import sys
from pathlib import Path

from tests.trainables.reports.tiny import saved, tiny

ROOM = 8192
"""Enough to start each large file, and not to finish it."""


def error_of(write, small):
    filler = small / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(small).free - ROOM))
    try:
        write()
    except OSError as error:
        return errno.errorcode[error.errno]
    finally:
        filler.unlink()


def main(small):
    cache, errors = small / "cache", {}
    trial = tiny(cache)
    trial.step()
    errors["checkpoint"] = error_of(lambda: saved(trial, small / "state"), small)
    errors["export"] = error_of(lambda: trial.export(small / "export"), small)
    errors["pictures"] = error_of(lambda: trial.illustrate(small), small)
    for stage in ("captioner", "features", "extractor", "crops"):
        shutil.rmtree(cache / f"reports-{stage}")
        errors[stage] = error_of(lambda: tiny(cache), small)
    errors["after making room"] = tiny(cache).step()["train/loss"] > 0
    print(json.dumps(errors))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
