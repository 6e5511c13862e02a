"""Starting MLflow's web interface on a home's database, and finding the pages to link to."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from trocar.errors import RunError
from trocar.store.record import Record
from trocar.tracking import pages
from trocar.tracking.artifacts import artifacts_uri
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server, live_run
from trocar_trainables import InputError
from trocar_trainables.storage.objects import StoreError

MODELS = "registry/models"
"""The name of the registry's page. No sweep can have this name."""
_REFRESH_SECONDS = 10


def find_pages(server: Server, records: list[Record]) -> dict[str, str]:
    """The page of ranked trials for each sweep that MLflow has, by name, then the registry's."""
    client, found = server.checked_client(), {}
    for record in records:
        sync_state = SyncState.read(server.home.sweep(record.space.name))
        if sync_state.server == server.name and (run := live_run(client, sync_state.parent)):
            found[record.space.name] = pages.ranked_trials(run.info.experiment_id, record)
    return found | {MODELS: pages.MODELS}


@dataclass(frozen=True)
class WebInterface:
    """The process that `serving` started."""

    process: "subprocess.Popen[bytes]"
    port: int
    token: str
    log: Path

    def link(self, page: str | None = None) -> str:
        """A link that logs in and opens the page of this name, or else the first sweep's."""
        query = {"token": self.token} | ({"open": page} if page else {})
        return f"http://127.0.0.1:{self.port}/?{urlencode(query, safe='/')}"

    def wait_until_ready(self) -> None:
        """The port is open from the start, so a request waits until the server answers or ends."""
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            try:
                connection.request("GET", "/")
                connection.getresponse()
            except OSError:
                raise self._stopped() from None

    def wait(self, server: Server) -> None:
        """Meanwhile, a copy of a bucket's database is kept up to date."""
        while server.is_in_bucket and self.process.poll() is None:
            time.sleep(_REFRESH_SECONDS)
            with suppress(StoreError):
                server.client()
        if self.process.wait():
            raise self._stopped()

    def _stopped(self) -> RunError:
        return RunError(f"MLflow's server has stopped. {self.log} says why.")


@contextmanager
def serving(server: Server, port: int, named_pages: dict[str, str]) -> Iterator[WebInterface]:
    """Run the interface on the loopback address, for requests that hold a new token.

    `named_pages` is as `find_pages` gives it.
    """
    token, log = secrets.token_hex(24), server.home.ui_log
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}. Give another with --port.") from None
    with listener, log.open("w") as output:
        port = listener.getsockname()[1]
        sweeps = (page for name, page in named_pages.items() if name != MODELS)
        settings = {
            "token": token,
            "uri": server.uri,
            "artifacts": artifacts_uri(server.home),
            "only_reads": server.is_in_bucket,
            "listener": listener.fileno(),
            "pages": named_pages | {"": next(sweeps, pages.EXPERIMENTS)},
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trocar.tracking.ui_server"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        # Through a pipe, where other users cannot read the token or a database's password.
        assert process.stdin
        process.stdin.write(json.dumps(settings).encode() + b"\n")
        process.stdin.flush()
        yield WebInterface(process, port, token, log)
    finally:
        # It holds no state of its own, and takes long to stop gently.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
