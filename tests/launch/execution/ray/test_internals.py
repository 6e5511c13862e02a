"""What trocar assumes about Ray beyond its public interface. A failure here follows an upgrade."""

import importlib
import inspect
import logging
from unittest import mock

import pytest
import ray

from trocar.execution.ray import internals


def test_the_cluster_status_names_launched_nodes_and_refused_bundles(monkeypatch):
    from ray._raylet import InnerGcsClient
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    reply = GetClusterStatusReply()
    client = mock.Mock(spec=InnerGcsClient)
    client.get_cluster_status.side_effect = lambda timeout: reply.SerializeToString()
    monkeypatch.setattr("ray.experimental.internal_kv.internal_kv_get_gcs_client", lambda: client)
    node = reply.cluster_resource_state.node_states.add()
    assert (internals.has_autoscaler(), internals.infeasible_bundles()) == (False, [])

    node.instance_id = "i-1"
    group = reply.autoscaling_state.infeasible_gang_resource_requests.add()
    group.requests.add().resources_bundle["GPU"] = 2
    assert (internals.has_autoscaler(), internals.infeasible_bundles()) == (True, [{"GPU": 2}])


def test_under_uv_the_working_folder_is_not_uploaded(monkeypatch):
    from ray._private.worker import _maybe_modify_runtime_env as modify

    hooks = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(f"{hooks}._get_uv_run_cmdline", lambda: ["uv", "run"])
    monkeypatch.setattr(f"{hooks}.hook", lambda given: {"working_dir": "."})
    with internals.without_uv_upload():
        assert modify({}, False) == {}
    assert modify({}, False) == {"working_dir": "."}


def test_a_private_node_keeps_to_loopback(monkeypatch):
    from ray._private import services

    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr("ray._private.worker._global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: "routable")
    with internals.on_loopback():
        assert services.resolve_ip_for_localhost("127.0.0.1") == "127.0.0.1"
    assert services.resolve_ip_for_localhost("127.0.0.1") == "routable"


def test_a_file_in_the_daemons_home_stops_cloud_probes(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    probe = mock.Mock(return_value="none")
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", probe)
    internals.prevent_cloud_probes(tmp_path)
    (file,) = tmp_path.iterdir()
    usage_lib.get_cluster_config_to_report(str(file))
    assert not probe.called
    usage_lib.get_cluster_config_to_report(str(tmp_path / "absent"))
    assert probe.called
    reader = importlib.util.find_spec("ray.dashboard.modules.usage_stats.usage_stats_head")
    assert f'"~/{file.name}"' in reader.loader.get_source(reader.name)


@pytest.mark.parametrize("option", internals.private_init_options("/tmp/any"))
def test_ray_init_reads_the_private_options(option):
    assert f'kwargs.pop("{option}"' in inspect.getsource(ray.init)


@pytest.mark.parametrize("name", internals.JOB_CLIENT_LOGGERS)
def test_the_job_clients_loggers_exist(name):
    module = importlib.import_module(name)
    assert name in {each.name for each in vars(module).values() if isinstance(each, logging.Logger)}


def test_a_containers_quota_limits_the_cpus(monkeypatch):
    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: 7.5)
    assert internals.detected_cpus() == 7


def test_tune_passes_no_keys_of_aws_to_its_actors(monkeypatch):
    from ray.tune.execution.class_cache import _ActorClassCache

    def options():
        return str(_ActorClassCache().get(type("Actor", (), {}))._default_options)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with internals.without_passing_keys():
        assert "hunter2" not in options()
    assert "hunter2" in options()


def test_the_clusters_messages_are_printed_by_one_function():
    from ray._private import worker

    assert "print_to_stdstream(" in inspect.getsource(worker.listen_error_messages)
