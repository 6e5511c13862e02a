"""A Ray cluster whose nodes are processes on loopback."""

import itertools
import os
import secrets
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest
import requests

from tests.programs import background, free_ports, search_path

TOKEN = secrets.token_hex(32)
NODE = [sys.executable, Path(__file__).with_name("node.py")]


def private_environment(home):
    """Nothing inherited that could name a real cluster or server, and no request to the outside."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY_", "MLFLOW_", "TROCAR_", "CUDA_", "SLURM_", "PYTHONPATH"))
    }
    return inherited | {
        "PATH": search_path(),
        "HOME": str(home),
        "OMP_NUM_THREADS": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_worker_niceness": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # A loaded machine may take longer to start a node's helpers than Ray allows.
        "RAY_agent_register_timeout_ms": "300000",
        "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
        "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.port, self.dashboard_port = free_ports(2)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{self.dashboard_port}"
        self.environment = private_environment(folder) | {"RAY_AUTH_TOKEN": TOKEN}
        self._numbers = itertools.count(1)

    def ask(self, path):
        answer = requests.get(self.url + path, headers={"Authorization": f"Bearer {TOKEN}"})
        answer.raise_for_status()
        return answer.json()

    def alive(self):
        with suppress(requests.RequestException):
            nodes = self.ask("/api/v0/nodes")["data"]["result"]["result"]
            return {node["node_name"] for node in nodes if node["state"] == "ALIVE"}
        return set()

    @contextmanager
    def start(self, name, command, variables):
        options = [
            f"--node-name={name}",
            f"--temp-dir={self.folder / name}",
            "--object-store-memory=80000000",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--dashboard-agent-listen-port=0",
        ]
        log, variables = self.folder / f"{name}.log", self.environment | variables
        # A node gives its helpers a fixed 15 s to start, which a loaded machine can miss.
        for _ in range(4):
            with background([*command, *options], log, variables, cwd=self.folder) as node:
                if node.until(partial(self._outcome, name, node)) == "alive":
                    yield node
                    return
        pytest.fail(node.output)

    def _outcome(self, name, node):
        return "ended" if node.process.poll() is not None else name in self.alive() and "alive"

    def worker(self, devices, prefix=()):
        """A node with these logical GPUs, and two CPUs for each. On leaving, it is killed."""
        name = f"n{next(self._numbers)}"
        size = [f"--num-gpus={len(devices)}", f"--num-cpus={2 * len(devices)}"]
        command = [*prefix, *NODE, f"--address={self.address}", *size]
        return self.start(name, command, {"CUDA_VISIBLE_DEVICES": ",".join(devices)})

    @contextmanager
    def visitor(self, devices, prefix=()):
        """A worker that the head has given up for dead before the test goes on."""
        before = self.alive()
        try:
            with self.worker(devices, prefix):
                yield
        finally:
            self.head.until(lambda: self.alive() == before)


@contextmanager
def ray_cluster(variables, options=lambda cluster: ()):
    """A head that trains nothing."""
    with ExitStack() as stack:
        # In /tmp, because Ray's socket paths must stay under about 100 bytes.
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))))
        head = [
            *NODE,
            "--head",
            "--num-cpus=0",
            "--num-gpus=0",
            f"--port={cluster.port}",
            f"--dashboard-port={cluster.dashboard_port}",
            *options(cluster),
        ]
        cluster.head = stack.enter_context(cluster.start("head", head, variables))
        yield cluster
