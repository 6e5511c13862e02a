"""Every file in infra/ passes its validator, and fails it once a typo is planted."""

import functools
import re
import shlex
import shutil

import pytest
import yaml
from botocore.exceptions import ParamValidationError
from click import UsageError
from jsonschema import ValidationError
from ray.autoscaler._private.command_runner import _with_interactive

from tests.infra import validators
from tests.infra.compose import SECRETS, services
from tests.programs import INFRA, REPOSITORY, succeed

# Each file, its validator, and typos as (right, wrong).
FILES = {
    "image/Dockerfile": (
        "dockerfile",
        [("WORKDIR", "WORKDRI"), ("COPY launch", "COPY lanch"), ("'{}'", "'{}")],
    ),
    "image/Dockerfile.dockerignore": ("dockerignore", [("!launch", "!lanch")]),
    "kuberay/cluster.yaml": (
        "kuberay",
        [("maxReplicas", "maxReplica"), ("num-cpus", "num-cpu"), ("name: cache,", "name: cash,")],
    ),
    "kuberay/job.yaml": (
        "kuberay",
        [
            ("backoffLimit", "backofLimit"),
            ("mountPath", "mountpath"),
            ("--promote", "--promot"),
            (" /space/", " /spaces/"),
        ],
    ),
    "kuberay/volume.yaml": ("kuberay", [("accessModes", "accessMode")]),
    "launcher/aws.yaml": (
        "launcher",
        [("cache_stopped_nodes", "cache_stoped_nodes"), ("VolumeSize", "VolumeSise")],
    ),
    "launcher/on-premises.yaml": (
        "launcher",
        [("worker_ips", "workers_ips"), ("ssh_user", "ssh_usr"), ("--head", "--haed")],
    ),
    "mlflow/.gitignore": ("gitignore", [(".env", "env")]),
    "mlflow/Dockerfile": ("dockerfile", [("auth.ini", "auth.in")]),
    "mlflow/Dockerfile.dockerignore": ("dockerignore", [("serve.sh", "server.sh")]),
    "mlflow/auth.ini": ("mlflow_login", [("auth_cache_ttl_seconds", "auth_cache_seconds")]),
    "mlflow/compose.yaml": (
        "compose",
        [("depends_on", "depend_on"), ("[s3:/data]", "[s4:/data]"), (":-127.0.0.1", ":-0.0.0.0")],
    ),
    "mlflow/serve.sh": ("shell", [("<<'PYTHON'", "<<'PYTHNO'")]),
    "slurm/sweep.sbatch": (
        "batch",
        [("slurm.sh", "slurm.bash"), ("package=", "packet=")],
    ),
} | {
    f"{folder}/README.md": ("page", [("clusters.md", "cluster.md")])
    for folder in ("image", "kuberay", "launcher", "mlflow", "slurm")
}


def test_every_file_has_a_validator():
    found = {str(path.relative_to(INFRA)) for path in INFRA.rglob("*") if path.is_file()}
    assert found - {"mlflow/.env"} == FILES.keys()


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_valid_and_its_typos_are_caught(name, request, tmp_path):
    kind, typos = FILES[name]
    validate = getattr(validators, kind)
    if kind == "kuberay":
        validate = functools.partial(validate, reference=request.getfixturevalue("reference"))
    validate(INFRA / name)

    copy = shutil.copytree(INFRA, tmp_path / "infra", ignore=shutil.ignore_patterns(".env")) / name
    text = copy.read_text()
    validate(copy)
    for right, wrong in typos:
        assert right in text
        copy.write_text(text.replace(right, wrong))
        with pytest.raises((AssertionError, ParamValidationError, UsageError, ValidationError)):
            validate(copy)


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_password(secret):
    with pytest.raises(AssertionError, match=f"{secret} is missing a value"):
        services(variables=SECRETS | {secret: ""})


def test_kuberay_is_told_the_version_of_ray_that_the_image_installs():
    (version,) = re.findall(
        r"^ray==(\S+)", (REPOSITORY / "constraints.txt").read_text(), re.MULTILINE
    )
    for name in ("cluster.yaml", "job.yaml"):
        assert f"rayVersion: {version}\n" in (INFRA / "kuberay" / name).read_text()


def test_the_installer_passes_shellcheck():
    validators.shell(REPOSITORY / ".ci/install-services")


@pytest.mark.parametrize("name", ["aws.yaml", "on-premises.yaml"])
@pytest.mark.parametrize("role", ["head", "worker"])
def test_ray_up_does_not_hold_trials_to_one_thread(name, role, tmp_path):
    """The commands run as the launcher wraps them, with a `ray` that only shows the variable."""

    def threads(command):
        script = shlex.split(_with_interactive(command)[-1])[0]
        stand_in = 'ray() { echo "threads: ${OMP_NUM_THREADS-unset}"; }; '
        (tmp_path / ".bashrc").touch()
        return succeed(
            "/bin/bash", "-c", stand_in + script, env={"HOME": str(tmp_path), "PATH": ""}
        )

    config = yaml.safe_load((INFRA / "launcher" / name).read_text())
    assert threads("ray start") == "threads: 1\n"
    assert threads(config[f"{role}_start_ray_commands"][-1]) == "threads: unset\n"


def test_the_image_finds_the_driver_that_gke_mounts():
    (variables,) = (v for k, v in validators.instructions(INFRA / "image/Dockerfile") if k == "ENV")
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in variables.split()
