"""Starting the process that serves the live pages and MLflow's interface."""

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
from trocar.tracking.artifacts import artifacts_uri
from trocar.tracking.server import Server
from trocar_trainables import InputError
from trocar_trainables.storage.objects import StoreError

_REFRESH_SECONDS = 10


@dataclass(frozen=True)
class WebInterface:
    """The process that `serving` started."""

    process: "subprocess.Popen[bytes]"
    port: int
    token: str
    log: Path

    def link(self, page: str | None = None) -> str:
        """A link that logs in, and opens this one of the live pages or else the first."""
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
        return RunError(f"the server has stopped. {self.log} says why.")


@contextmanager
def serving(server: Server, port: int) -> Iterator[WebInterface]:
    """Run the interface on the loopback address, for requests that hold a new token."""
    token, log = secrets.token_hex(24), server.home.ui_log
    server.home.create()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}. Give another with --port.") from None
    with listener, log.open("w") as output:
        port = listener.getsockname()[1]
        settings = {
            "token": token,
            "home": str(server.home),
            "uri": None if server.is_served else server.uri,
            "artifacts": artifacts_uri(server.home),
            "only_reads": server.is_in_bucket,
            "listener": listener.fileno(),
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trocar.live.server"],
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
