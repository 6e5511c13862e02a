"""The copy of a record among its parent run's artifacts, for machines that lack its home."""

import gzip
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from trocar.storage.home import Home
from trocar.storage.log import COPY
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.artifacts import Artifacts
from trocar.tracking.mirror.sync_state import MirroredRun, SyncState

if TYPE_CHECKING:
    from mlflow.entities import Run

FILE = "record.gz"
"""A line with the trials' runs, and then the record's lines."""
TAG = "trocar.record"
"""Of the parent run, as JSON: when it was `saved`, its `home`, `seconds`, and `row` in `list`."""


def later_home(parent: "Run", home: Home, record: Record) -> str | None:
    """Another home in which the sweep has run for longer, as after `trocar move`."""
    facts = json.loads(parent.data.tags.get(TAG, "{}"))
    is_later = facts.get("seconds", 0) > record.seconds and facts["home"] != str(home)
    return facts["home"] if is_later else None


def upload(store: SweepStore, runs: dict[str, MirroredRun], artifacts: Artifacts) -> None:
    """The record is read anew, so the copy has only what is stored, and each change whole."""
    lines = [{key: vars(run) for key, run in runs.items()}, *store.open_journal().log.read_logs(0)]
    content = "".join(json.dumps(line) + "\n" for line in lines).encode()
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, FILE)).write_bytes(gzip.compress(content, 3))
        artifacts.put({FILE: file}, link=False)


def download(artifacts: Artifacts, store: SweepStore, server: str, parent: str) -> None:
    """Give a store the record, and a sync state by which MLflow has all of it."""
    first, _, record = gzip.decompress(artifacts.read(FILE)).partition(b"\n")
    runs = {key: MirroredRun(**run) for key, run in json.loads(first).items()}
    store.notes.write(COPY, record)
    SyncState(server, parent, runs, store.journal_version()).write(store)
