"""The machine that trocar runs on: its user, its proxies and its GPUs."""

import getpass
import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from trocar_trainables.environment import environment

# Some clients understand a range of addresses, and others only names.
_LOOPBACK = ["localhost", "127.0.0.1", "127.0.0.0/8", "::1", "0.0.0.0"]
USER = "TROCAR_USER"
"""The variable that names a job's submitter, since all of Ray's jobs run under one account."""


def user() -> str:
    try:
        return os.environ.get(USER) or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


def may_have_gpu() -> bool:
    """Whether NVIDIA's or AMD's driver is installed. Asking PyTorch would take seconds."""
    devices = ("/dev/nvidiactl", "/dev/kfd")
    return bool(shutil.which("nvidia-smi")) or any(Path(device).exists() for device in devices)


def direct_loopback() -> AbstractContextManager[None]:
    """In this block, and in the processes that it starts, loopback is exempt from any proxy.

    HTTP and gRPC clients would otherwise send it there too, frames and tokens included.
    """
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return environment({})
    general = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    exempt = {}
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
        given = os.environ.get(name) or general
        # A star exempts every host, but only alone, and not for gRPC.
        is_all = given == "*" and name != "no_grpc_proxy"
        hosts = dict.fromkeys(filter(None, [*given.split(","), *_LOOPBACK]))
        exempt[name] = given if is_all else ",".join(hosts)
    return environment(exempt)
