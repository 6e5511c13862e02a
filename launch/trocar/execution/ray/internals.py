"""Everything that trocar uses of Ray beyond its public interface.

Ray has no public call for any of this. Each function imports what it needs when it is called, so
that a change in Ray breaks that function alone. `test_internals.py` tests each assumption.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

JOB_CLIENT_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging")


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
    return _constant("RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def on_loopback() -> AbstractContextManager[None]:
    """Keep Ray from replacing the loopback address with the machine's routable one."""
    return _constant("ENABLE_RAY_CLUSTER", False)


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
def _constant(name: str, value: bool) -> Iterator[None]:
    """Change a setting that Ray reads from the environment only once, when it is imported."""
    from ray._private import ray_constants

    before = getattr(ray_constants, name)
    setattr(ray_constants, name, value)
    try:
        yield
    finally:
        setattr(ray_constants, name, before)
