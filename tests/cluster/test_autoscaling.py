"""Ray's own autoscaler, with the provider that starts its nodes as local processes."""

import json

import pytest

from tests.cluster.ray_cluster import ray_cluster
from tests.cluster.sweeps import Sweep

pytestmark = pytest.mark.slow

HEAD_ID = "f" * 51 + "00000"
VARIABLES = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
}


def autoscaler(cluster):
    """`ray.cluster_utils.AutoscalingCluster` would do this too, but it runs `ray stop`."""
    gpu = {"CPU": 2, "GPU": 1, "object_store_memory": 80_000_000}
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": {
            # The type "fake_multinode" needs a file that Ray's wheel leaves out.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": cluster.address,
            "head_node_id": HEAD_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "cluster_synced_files": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": gpu, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
    }
    (cluster.folder / "autoscaler.yaml").write_text(json.dumps(config))
    return [f"--autoscaling-config={cluster.folder / 'autoscaler.yaml'}"]


def test_a_gpu_node_is_waited_for_and_an_impossible_one_is_refused(home, tmp_path):
    with ray_cluster(VARIABLES, autoscaler) as cluster:
        variables = cluster.environment | {"RAY_ADDRESS": cluster.address}
        sweep = Sweep("autoscaled", tmp_path, home, variables)

        output = sweep.run("sweep", "space.yaml", "resources.gpus=2", code=2)
        assert "the autoscaler can add none" in output
        assert len(cluster.ask("/api/v0/nodes")["data"]["result"]["result"]) == 1

        sweep.run("sweep", "space.yaml", "budget.trials=2")
    assert sweep.states() == ["completed"] * 2
    assert {(step["device"], step["gpus"]) for step in sweep.steps()} == {("cuda", "0")}
