"""Everything that trocar uses of Ray beyond its public interface.

Ray has no public call for any of this. Each function imports what it needs when it is called, so
that a change in Ray breaks that function alone. `test_internals.py` tests each assumption.
"""

import atexit
import ctypes
import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

JOB_CLIENT_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging")
_CONSTANTS = "ray._private.ray_constants"
"""Ray reads these from the environment only once, when it is imported."""


def has_autoscaler() -> bool:
    """Whether the cluster can grow. Only nodes launched by an autoscaler have an instance id."""
    return any(node.instance_id for node in _cluster_status().cluster_resource_state.node_states)


def infeasible_bundles() -> list[dict[str, float]]:
    """The placement groups' bundles for which the autoscaler says that it can add no node."""
    groups = _cluster_status().autoscaling_state.infeasible_gang_resource_requests
    return [dict(request.resources_bundle) for group in groups for request in group.requests]


def detected_cpus() -> int:
    """The cores that Ray would give a node: the machine's, or its container's quota."""
    from ray._private.utils import get_num_cpus

    return int(get_num_cpus(override_docker_cpu_warning=True))


def without_uv_upload() -> AbstractContextManager[None]:
    """Under `uv run`, keep `ray.init` from uploading the working folder, frames included."""
    return _replaced(_CONSTANTS, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def on_loopback() -> AbstractContextManager[None]:
    """Keep Ray from replacing the loopback address with the machine's routable one."""
    return _replaced(_CONSTANTS, "ENABLE_RAY_CLUSTER", False)


def without_cluster_messages() -> AbstractContextManager[None]:
    """Keep Ray from printing its own report of each worker and node that dies."""
    return _replaced("ray._private.worker", "print_to_stdstream", lambda *_, **__: None)


def without_passing_keys() -> AbstractContextManager[None]:
    """Tune would put AWS's keys in its actors' runtime environment, which Ray logs and shows."""
    module, name = "ray.tune.execution.class_cache", "ENV_VARS_TO_PROPAGATE"
    passed = getattr(import_module(module), name)
    return _replaced(module, name, {each for each in passed if not each.startswith("AWS_")})


def skip_exit_handlers() -> None:
    """Let the program end without Ray's farewell to the cluster, for which it would wait."""
    from ray import shutdown
    from ray.tune.registry import _unregister_all

    atexit.unregister(shutdown)
    atexit.unregister(_unregister_all)
    sys.excepthook = sys.__excepthook__
    # Ray's C++ has a handler too. This one runs after Python's and before that, and never returns.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


def private_init_options(scratch: str) -> dict[str, Any]:
    """The arguments of `ray.init` for a node on loopback that keeps its files in `scratch`."""
    # Ray opens the folder that it is given to all users, but not its parent.
    return {"_node_ip_address": "127.0.0.1", "_temp_dir": f"{scratch}/r"}


def prevent_cloud_probes(daemons_home: Path) -> None:
    """Ray asks cloud metadata addresses where it runs, unless this file is in its `HOME`."""
    (daemons_home / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")


def quiet_job_client() -> None:
    """Keep the Jobs API's client from logging each upload."""
    for name in JOB_CLIENT_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)


def _cluster_status() -> Any:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(10))


@contextmanager
def _replaced(module_name: str, name: str, value: object) -> Iterator[None]:
    module = import_module(module_name)
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)
