"""Joining a Ray cluster, or starting a private one that listens on loopback only."""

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
from ray.exceptions import AuthenticationError

from trocar.errors import RunError
from trocar.execution.ray import internals
from trocar.execution.ray.background import all_finish, in_background
from trocar.execution.ray.cleanup import cleaning_up
from trocar.text import redact
from trocar_trainables import InputError
from trocar_trainables.environment import environment
from trocar_trainables.runtime.tune import USER_HOME

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_worker_niceness": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # From a process's second connection on, Ray leaves its metrics exporter running, which crashes
    # the process if it wakes during the exit. Either setting alone leaves some exporter on.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_open_telemetry": "0",
    # The record replaces Tune's own logs, snapshots and signal handling.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # The executor limits how many workers there are.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def require_listener(address: str, default_port: int) -> None:
    """Raise `InputError` if nothing listens at an address, which Ray would retry for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((parts.hostname, parts.port or default_port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}.") from None


def _is_web_server(address: str) -> bool:
    """Whether this is a port such as the dashboard's, at which Ray would wait for a head."""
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
    with environment(_SETTINGS), internals.without_uv_upload(), internals.without_passing_keys():
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        if ray.is_initialized():
            yield
            return
        address = os.environ.get("RAY_ADDRESS") or "local"
        cluster = _private_cluster() if address == "local" else _existing_cluster(address)
        with internals.without_cluster_messages(), cluster:
            yield


def _disconnect() -> None:
    """`ray.shutdown` crashes a call that is stuck, and waits for a cluster that is gone."""
    if not ray.is_initialized():
        return
    in_background(ray.nodes)
    if is_well := all_finish(8):
        in_background(functools.partial(ray.shutdown, wait_for_processes=True))
    if not (is_well and all_finish(15)):
        internals.skip_exit_handlers()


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
        _disconnect()


@contextmanager
def _private_cluster() -> Iterator[None]:
    # In /tmp, because Ray's socket paths must stay under about 100 bytes.
    scratch = tempfile.mkdtemp(prefix="trocar", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    with cleaning_up(scratch) as register_processes, internals.on_loopback():
        internals.prevent_cloud_probes(Path(scratch))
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
                        num_cpus=_usable_cpus(),
                        include_dashboard=False,
                        object_store_memory=100 << 20,
                        logging_level=logging.CRITICAL,
                        log_to_driver=False,
                        **internals.private_init_options(scratch),
                    )
                except Exception as error:
                    raise RunError(
                        f"Ray did not start: {error} If the machine is busy, try again."
                    ) from error
                finally:
                    register_processes()
            yield
        finally:
            _disconnect()


def _usable_cpus() -> int | None:
    """Ray alone would count the cores that Slurm or `taskset` keeps this process from."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    return min(len(os.sched_getaffinity(0)), internals.detected_cpus())


@functools.cache
def _token() -> str:
    """The private cluster's token. A process keeps one, as Ray caches the first that it reads."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
