"""`ray start --block`, for a Ray that is confined to loopback.

Confined, Ray never looks for a route to the outside, but its command joins no cluster. This reads
the same options, and starts the node as `ray.cluster_utils` does.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.scripts.scripts import start

PASSED_ON = (
    "autoscaling_config",
    "dashboard_agent_listen_port",
    "dashboard_port",
    "max_worker_port",
    "min_worker_port",
    "node_name",
    "num_cpus",
    "num_gpus",
    "object_store_memory",
    "temp_dir",
)

if __name__ == "__main__":
    options = start.make_context("ray start", sys.argv[1:]).params
    settings = RayParams(
        gcs_address=options["address"],
        gcs_server_port=options["port"],
        include_log_monitor=False,
        **{name: options[name] for name in PASSED_ON},
    )
    node = Node(settings, head=options["head"])
    # To its workers, a killed raylet counts as alive until it is reaped.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pause()
