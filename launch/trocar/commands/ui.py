"""`trocar ui`: MLflow's web interface."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from trocar.console.terminal import say
from trocar.errors import RunError
from trocar.execution.signals import Signals
from trocar.store.home import Home, HomePath
from trocar.tracking.mirror.thread import sync
from trocar.tracking.server import Server
from trocar.tracking.ui import _answers
from trocar_trainables import InputError


def ui(*, port: int = 5000, home: HomePath = None) -> None:
    """Serve MLflow on this machine's loopback address until interrupted.

    Other users of the machine can reach that address, so only the printed link opens it.
    """
    place = Home.at(home)
    server = Server(place)
    if server.is_own and not (place.sweep_names() or server.database.exists()):
        raise InputError(f"{place.root} holds no sweep. Run one first, or give --home.")
    for name in place.sweep_names():
        sync(name, home=home, tell=say)
    if server.uri.startswith("http"):
        say(f"MLflow is at {server.name}")
        return
    server.checked_client()
    token, log = secrets.token_hex(24), place.root / "ui.log"
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}. Give another with --port.") from None
    with listener, log.open("w") as output:
        port = listener.getsockname()[1]
        settings = {
            "token": token,
            "uri": server.uri,
            "artifacts": server.artifacts.as_uri(),
            "listener": listener.fileno(),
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
        with Signals().handled():
            # Through a pipe, where other users cannot read the token or a database's password.
            assert process.stdin
            process.stdin.write(json.dumps(settings).encode() + b"\n")
            process.stdin.flush()
            while process.poll() is None and not _answers(port):
                time.sleep(0.2)
            if process.poll() is None:
                say(f"MLflow is at http://127.0.0.1:{port}/?token={token}")
                say("Whoever has this link can see the home's frames. Ctrl-C stops it.")
            if process.wait():
                raise RunError(f"MLflow's server has stopped. {log} says why.")
    finally:
        # It holds no state of its own, and takes long to stop gently.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
