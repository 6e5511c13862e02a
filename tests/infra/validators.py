"""A validator for each kind of file in infra/. Each raises if the file at `path` is wrong."""

import configparser
import functools
import gzip
import io
import json
import re
import shlex
import tomllib
import warnings
from importlib.resources import files

import botocore.session
import jsonschema
import yaml
from botocore.validate import validate_parameters
from dockerfile_parse import DockerfileParser

import trocar.cli
from tests.infra.compose import services
from tests.programs import INFRA, REPOSITORY, program, succeed

INSTRUCTIONS = {"CMD", "COMMENT", "COPY", "ENV", "FROM", "RUN", "USER", "WORKDIR"}


def strict(schema):
    """The schema, refusing unknown keys wherever it lists the known ones."""
    if isinstance(schema, list):
        return [strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return closed | {key: strict(value) for key, value in schema.items()}


def parse_command(group, words):
    """Have click read a command's options without running it."""
    group.commands[words[0]].make_context(words[0], words[1:])


def parse_ray_command(words):
    # Slow to import, and noisy about pydantic.
    with warnings.catch_warnings(action="ignore"):
        from ray.scripts.scripts import cli
    parse_command(cli, words)


def shellcheck(script):
    # SC1090 and SC1091: sourced files exist only where the script runs.
    succeed(program("shellcheck"), "--shell=bash", "--exclude=SC1090,SC1091", "-", input=script)


def shell(path):
    shellcheck(path.read_text())


def batch(path):
    """tests/hosts submits it to Slurm."""
    shell(path)
    (sourced,) = re.findall(r'^\. "\$package/(.*)"', path.read_text(), re.MULTILINE)
    assert (files("trocar") / sourced).is_file()
    shell(files("trocar") / sourced)


@functools.cache
def _definition(file):
    return yaml.load(gzip.decompress(file.read_bytes()), yaml.CSafeLoader)["spec"]


def kuberay(path, reference):
    manifest = yaml.safe_load(path.read_text())
    plural = "rayjobs" if manifest["kind"] == "RayJob" else "rayclusters"
    definition = _definition(reference / f"data/kuberay/{plural}.crd.yaml.gz")
    schema = next(v for v in definition["versions"] if v["name"] == "v1")["schema"]
    schema = strict(schema["openAPIV3Schema"])
    identity = manifest["apiVersion"], manifest["kind"]
    if identity == ("v1", "PersistentVolumeClaim"):
        # A pod may hold a claim's template, so the definition includes a claim's schema.
        keys = ["spec", "headGroupSpec", "template", "spec", "volumes"]
        for key in [*keys, "ephemeral", "volumeClaimTemplate", "spec"]:
            schema = schema.get("items", schema)["properties"][key]
        jsonschema.validate(manifest["spec"], schema)
        return
    assert identity == ("ray.io/v1", definition["names"]["kind"])
    jsonschema.Draft4Validator(schema).validate(manifest)

    if entrypoint := manifest["spec"].get("entrypoint"):
        parse_command(trocar.cli.main, shlex.split(entrypoint)[1:])
    cluster = manifest["spec"].get("rayClusterSpec", manifest["spec"])
    assert cluster["authOptions"]["mode"] == "token"
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        options = [f"--{name}={value}" for name, value in group["rayStartParams"].items()]
        parse_ray_command(["start", *options])
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        assert not [volume for volume in pod["volumes"] if "persistentVolumeClaim" in volume]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        assert mounts.keys() == {volume["name"] for volume in pod["volumes"]}
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        assert variables["TROCAR_HOME"].startswith("s3://")
        assert variables["XDG_CACHE_HOME"] == mounts["cache"]
        assert container["envFrom"][0]["secretRef"]["name"] == "trocar-bucket"
        assert not entrypoint or f" {mounts['space']}/" in entrypoint


def launcher(path):
    config = yaml.safe_load(path.read_text())
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    schema["properties"]["provider"]["additionalProperties"] = False
    jsonschema.validate(config, schema)
    assert config["auth_mode"] == "token"
    _holds_the_project(config["file_mounts"].values())

    commands = [line for key in config if key.endswith("_commands") for line in config[key]]
    shellcheck("\n".join(commands))
    assert " TROCAR_HOME=s3://" in "".join(config["setup_commands"])
    parts = (part for line in commands for part in line.split("; "))
    for words in (shlex.split(part) for part in parts if part.startswith("ray ")):
        parse_ray_command(words[1:])

    # Ray's schema takes any `node_config`, and hands it to EC2.
    ec2 = botocore.session.get_session().get_service_model("ec2")
    for node_type in config.get("available_node_types", {}).values():
        assert "IamInstanceProfile" in node_type["node_config"]
        request = node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}
        validate_parameters(request, ec2.operation_model("RunInstances").input_shape)


def _holds_the_project(sources):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"constraints.txt", "pyproject.toml", project["project"]["readme"]}
    assert set(sources) == needed | {package.split("/")[0] for package in packages}


def instructions(path):
    structure = DockerfileParser(fileobj=io.BytesIO(path.read_bytes())).structure
    return [(line["instruction"], line["value"]) for line in structure]


def _copied(path):
    copies = [value for name, value in instructions(path) if name == "COPY"]
    return {source for value in copies for source in value.split()[:-1]}


def dockerfile(path):
    lines = instructions(path)
    assert {name for name, _ in lines} <= INSTRUCTIONS
    assert dict(lines)["USER"] == "1000"
    assert json.loads(dict(lines)["CMD"])
    shellcheck("\n".join(value for name, value in lines if name == "RUN"))
    assert not [source for source in _copied(path) if not (REPOSITORY / source).exists()]
    if "pyproject.toml" in _copied(path):
        _holds_the_project(_copied(path))


def dockerignore(path):
    """It lets through exactly what its Dockerfile copies."""
    everything, *exceptions = re.findall(r"^[^#\n].*", path.read_text(), re.MULTILINE)
    assert everything == "*"
    assert set(exceptions) == {f"!{source}" for source in _copied(path.with_suffix(""))}


def compose(path):
    for service in services(path).values():
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        assert "build" not in service or (REPOSITORY / service["build"]["dockerfile"]).exists()


def mlflow_login(path):
    """MLflow ignores a key that it does not know."""
    known = (files("mlflow") / "server/auth/basic_auth.ini").read_text()
    config = configparser.ConfigParser()
    config.read_string(path.read_text())
    assert set(config["mlflow"]) <= set(re.findall(r"^(?:# )?(\w+) = ", known, re.MULTILINE))
    assert "admin_password" not in config["mlflow"]


def gitignore(path):
    """Compose's passwords stay out of the repository."""
    assert ".env" in path.read_text().split()


def page(path):
    """Its links lead somewhere, and it names each file that a user runs from its folder."""
    text = path.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (INFRA / path.parent.name / link).exists()
    for file in path.parent.iterdir():
        assert file.suffix not in (".yaml", ".sbatch") or file.name in text
