"""The services of infra/mlflow/compose.yaml without Docker: its settings, on loopback ports."""

import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.infra.compose import SECRETS, services
from tests.programs import (
    INFRA,
    answers,
    background,
    free_ports,
    program,
    run,
    search_path,
    succeed,
)

LOGIN = ("admin", SECRETS["MLFLOW_ADMIN_PASSWORD"])
LOGIN_VARIABLES = {"MLFLOW_TRACKING_USERNAME": LOGIN[0], "MLFLOW_TRACKING_PASSWORD": LOGIN[1]}


@dataclass
class Stack:
    uri: str
    s3: str
    folder: Path
    database: dict

    def ask(self, path, **body):
        answer = requests.post(f"{self.uri}/api/2.0/mlflow/{path}", json=body, auth=LOGIN)
        answer.raise_for_status()
        return answer.json()

    def add_account(self, name):
        """Returns the variables that log in as it."""
        password = f"the password of {name}"
        self.ask("users/create", username=name, password=password)
        return {"MLFLOW_TRACKING_USERNAME": name, "MLFLOW_TRACKING_PASSWORD": password}

    def runs(self, sweep):
        experiments = self.ask("experiments/search", max_results=100)["experiments"]
        ids = [experiment["experiment_id"] for experiment in experiments]
        query = f"tags.`trocar.sweep` = '{sweep}'"
        return self.ask("runs/search", experiment_ids=ids, filter=query).get("runs", [])

    def dump(self):
        return succeed(program("pg_dump"), "mlflow", env=self.database)


@contextmanager
def mlflow_stack():
    compose = services()
    with ExitStack() as stack:
        # Not under pytest's folder, which PostgreSQL's user may not enter.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        base = {"PATH": search_path(), "HOME": str(folder)}
        s3 = stack.enter_context(_seaweed(compose["s3"], folder, base))
        database = stack.enter_context(_postgres(compose["postgres"], folder, base))
        (port,) = free_ports(1)
        here = {
            "MLFLOW_HOST": "127.0.0.1",
            "MLFLOW_PORT": str(port),
            "MLFLOW_WORKERS": "1",
            "PGHOST": database["PGHOST"],
            "PGPORT": database["PGPORT"],
            "AWS_ENDPOINT_URL": s3,
        }
        variables = base | compose["mlflow"]["environment"] | here
        server = stack.enter_context(
            background(["bash", "serve.sh"], folder / "mlflow.log", variables, cwd=INFRA / "mlflow")
        )
        uri = f"http://127.0.0.1:{port}"
        server.until(lambda: answers(f"{uri}/health"))
        yield Stack(uri, s3, folder, database)


@contextmanager
def _seaweed(service, folder, base):
    (folder / "s3").mkdir()
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        program("weed"),
        *service["command"],
        f"-dir={folder / 's3'}",
        "-s3.ip.bind=127.0.0.1",
        "-volume.minFreeSpace=100MiB",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with background(command, folder / "s3.log", base | service["environment"], cwd=folder) as weed:
        url = f"http://127.0.0.1:{ports['s3.port']}"
        weed.until(lambda: answers(f"{url}/healthz"))
        yield url


@contextmanager
def _postgres(service, folder, base):
    initdb, data, (port,) = program("initdb"), folder / "postgres", free_ports(1)
    user, password = (service["environment"][f"POSTGRES_{key}"] for key in ("USER", "PASSWORD"))
    (folder / "password").write_text(password)
    data.mkdir()
    options = {"cwd": folder}
    if os.geteuid() == 0:
        options["user"] = "postgres"
        shutil.chown(data, "postgres")
    login = [f"--username={user}", "--pwfile=password", "--auth=scram-sha-256"]
    succeed(initdb, data, *login, "--encoding=UTF8", "--no-sync", env=base, **options)
    client = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": user, "PGPASSWORD": password}
    command = [program("postgres"), "-D", data, "-F", "-h", "127.0.0.1", "-p", port, "-k", ""]
    with background(command, folder / "postgres.log", base, **options) as server:
        server.until(lambda: run(program("createdb"), user, env=client).returncode == 0)
        try:
            yield client
        finally:
            # Killed outright, it would leave its shared memory behind.
            server.process.send_signal(signal.SIGQUIT)
            server.wait()
