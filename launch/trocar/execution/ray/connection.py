"""Joining a Ray cluster, or starting one that talks to nobody else."""

import functools
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray.exceptions import AuthenticationError

from trocar.errors import RunError
from trocar.execution.ray.cleanup import cleaning_up
from trocar.text.safety import redact
from trocar_trainables import InputError
from trocar_trainables.runtime.tune import USER_HOME
from trocar_trainables.support.environment import environment

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_worker_niceness": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # The record replaces Tune's own logs, snapshots and signal handling.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # The searcher limits how many legs are out.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def require_listener(address: str, default_port: int) -> None:
    """Ray keeps trying a wrong address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((parts.hostname, parts.port or default_port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}.") from None


def _is_web_server(address: str) -> bool:
    """Ray would take its dashboard's port for a head that is still starting, and wait."""
    try:
        with closing(
            HTTPConnection(address, None if ":" in address else 6379, timeout=5)
        ) as connection:
            connection.request("HEAD", "/")
            connection.getresponse()
    except (OSError, HTTPException, ValueError):
        return False
    return True


TOKEN_REMEDY = "Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's token."


@contextmanager
def connect() -> Iterator[None]:
    """Use the caller's own connection, or `RAY_ADDRESS`, or else a private cluster."""
    # Under `uv run`, Ray would upload the working folder, frames and all, to run workers from it.
    with environment(_SETTINGS), _constant("RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        if ray.is_initialized():
            yield
            return
        address = os.environ.get("RAY_ADDRESS") or "local"
        with _private_cluster() if address == "local" else _existing_cluster(address):
            yield


@contextmanager
def _existing_cluster(address: str) -> Iterator[None]:
    if "://" in address or (address != "auto" and _is_web_server(address)):
        raise InputError(
            f"RAY_ADDRESS is {redact(address)}, but a sweep is driven from a node of the cluster. "
            "Give the head's HOST:6379 there, or use `trocar submit --address http://HOST:8265` "
            "from here."
        )
    if address != "auto":
        require_listener(address, 6379)
    try:
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except AuthenticationError:
        raise InputError(
            f"the Ray cluster at {address} refused the token. {TOKEN_REMEDY}"
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_cluster() -> Iterator[None]:
    # In /tmp, because Ray's socket paths must stay under about 100 bytes.
    scratch = tempfile.mkdtemp(prefix="trocar", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    # Without the constant, Ray swaps the loopback address for the routable one.
    with cleaning_up(scratch) as hand_over, _constant("ENABLE_RAY_CLUSTER", False):
        # Only this file in its HOME stops Ray from probing cloud metadata addresses.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        daemons = {
            "HOME": scratch,
            USER_HOME: str(Path.home()),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_TOKEN": _token(),
        }
        try:
            with environment(daemons):
                try:
                    ray.init(
                        "local",
                        include_dashboard=False,
                        object_store_memory=100 << 20,
                        logging_level=logging.CRITICAL,
                        log_to_driver=False,
                        _node_ip_address="127.0.0.1",
                        # Ray opens the folder that it is given to all users, but not its parent.
                        _temp_dir=f"{scratch}/r",
                    )
                except Exception as error:
                    raise RunError(
                        f"Ray did not start: {error} If the machine is busy, try again."
                    ) from error
                finally:
                    hand_over()
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _constant(name: str, value: bool) -> Iterator[None]:
    """Change a setting that Ray reads from the environment only when it is imported."""
    before = getattr(ray_constants, name)
    setattr(ray_constants, name, value)
    try:
        yield
    finally:
        setattr(ray_constants, name, before)


@functools.cache
def _token() -> str:
    """One for each process, because Ray remembers the first that it sees."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
