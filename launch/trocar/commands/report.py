"""Writing a report, and attaching it to its sweeps in MLflow."""

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trocar.analysis.tables import epoch_rows, trial_rows
from trocar.console.terminal import warn
from trocar.reporting.ablation import AblationOptions, ablation
from trocar.reporting.page import render, table_texts
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.artifacts import INTERIM_REPORT
from trocar.tracking.elsewhere import CopiedSweep, find_sweep
from trocar.tracking.inventory import own_sweep_files
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.thread import sync
from trocar.tracking.server import Server, explain
from trocar_trainables import InputError
from trocar_trainables.hashing import digest

_SILENT_SECONDS = 3


def report(
    *names: str,
    out: str | Path | None = None,
    reference: int | None = None,
    metrics: Sequence[str] = (),
    home: HomePath = None,
) -> Path:
    """Write `report.html`, `trials.parquet`, `epochs.parquet` and any ablation tables.

    Args:
        names: The sweeps, which may still be running. Any that the home lacks is read from MLflow.
        out: The folder to write to. Left out, it is in the home.
        reference: A trial of the grid's cell that the others are compared with. Left out, it is
            the first cell.
        metrics: Further columns for ablation tables, such as `val/iou/knife`.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The page's path.

    Raises:
        InputError: A sweep, the reference or a metric does not exist, or `out` is a file.
    """
    place, names = Home.at(home), tuple(dict.fromkeys(names))
    if not names:
        raise InputError("name at least one sweep to report on.")
    stores = [find_sweep(place, name) for name in names]
    place, records = stores[0].home, [Record.read(store) for store in stores]
    if (reference is not None or metrics) and not any(each.space.is_grid for each in records):
        warn("--reference and --metric are for ablation tables, which only a grid has.")
    title = "+".join(names) if len("+".join(names)) < 80 else f"{names[0]}+{digest(names)[:6]}"
    folder = Path(out) if out else place.report(title).local()
    if folder.is_file():
        raise InputError(f"--out {folder} is a file. Give a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / name for name in ("report.html", "trials.parquet", "epochs.parquet")]
    options = AblationOptions(reference, [metrics] if isinstance(metrics, str) else metrics)
    page = render(records, place, options, stores)
    if place.holds(folder):
        # The home's own mode says who may read it, which may be a whole lab.
        files[0].write_text(page, encoding="utf-8")
    else:
        _write_privately(files[0], page)
    pq.write_table(pa.Table.from_pylist(trial_rows(records)), files[1])
    pq.write_table(pa.Table.from_pylist(epoch_rows(records)), files[2])
    for table in filter(None, (ablation(record, options) for record in records)):
        for extension, text in table_texts(table).items():
            files.append(folder / f"{table.title}-ablation.{extension}")
            files[-1].write_text(text + "\n", encoding="utf-8")
    if not out:
        place.report(title).send("")
    if stores[1:] and any(isinstance(store, CopiedSweep) for store in stores):
        # `trocar delete` could not find it in the runs of another home.
        return files[0]
    where = "report" if records[0].header.finished else INTERIM_REPORT
    where = f"comparisons/{title}" if names[1:] else where
    waiting = (
        f"The report is written: {files[0]}\n"
        f"Waiting for MLflow at {Server(place).name} to attach it. Ctrl-C skips that."
    )
    with _told_if_slow(waiting):
        for store in stores:
            _attach(files, store, where)
    return files[0]


def _write_privately(file: Path, text: str) -> None:
    """The page shows patients' frames. A new file, since others may hold the old one open."""
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        draft = Path(scratch, file.name)
        draft.touch(0o600)
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)


@contextmanager
def _told_if_slow(message: str) -> Iterator[None]:
    timer = threading.Timer(_SILENT_SECONDS, warn, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _attach(files: list[Path], store: SweepStore, artifact_path: str) -> None:
    if (own := own_sweep_files(store)) and own.folder:
        own.put({f"{artifact_path}/{file.name}": file for file in files}, link=False)
        return
    if not isinstance(store, CopiedSweep):
        sync(store.home, store.name)
    server, sync_state = Server(store.home), SyncState.read(store)
    if not sync_state.parent or sync_state.server != server.name:
        warn(f"The report is not attached in MLflow: {server.name} has no run for {store.name}.")
        return
    try:
        client = server.client()
        with tempfile.TemporaryDirectory() as scratch:
            for file in files:
                # A copy without the page's mode, which a store on disk would keep from the lab.
                copy = shutil.copyfile(file, Path(scratch, file.name))
                client.log_artifact(sync_state.parent, str(copy), artifact_path)
    except Exception as error:
        warn(f"The report is not attached in MLflow: {explain(error)}")
