"""MLflow's web interface on the home's database."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from trocar.engine.signals import Signals
from trocar.errors import RunError
from trocar.home import Home, HomePath
from trocar.terminal import say
from trocar.tracking.mirror import sync
from trocar.tracking.server import Server
from trocar_trainables import InputError


def ui(*, port: int = 5000, home: HomePath = None) -> None:
    """Serve MLflow on this machine's loopback address until interrupted."""
    place = Home.at(home)
    server = Server(place)
    if server.is_own and not place.sweep_names():
        raise InputError(f"{place.root} holds no sweep. Run one first, or give --home.")
    for name in place.sweep_names():
        sync(name, home=home, tell=say)
    if server.uri.startswith("http"):
        say(f"MLflow is at {server.name}")
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}. Give another with --port.") from None
    # In the environment, where other users cannot read a database's password.
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": server.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"),
        *("--workers=1", "--no-serve-artifacts", "--uvicorn-opts=--log-level=warning"),
        f"--default-artifact-root={(place.root / 'artifacts').as_uri()}",
    ]
    log = place.root / "ui.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        with Signals().handled():
            while process.poll() is None and not _answers(port):
                time.sleep(0.2)
            if process.poll() is None:
                say(f"MLflow is at http://127.0.0.1:{port}. Ctrl-C stops it.")
            if process.wait():
                raise RunError(f"MLflow's server has stopped. {log} says why.")
    finally:
        # It holds no state of its own, and takes long to stop gently.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
