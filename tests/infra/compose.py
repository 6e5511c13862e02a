"""The MLflow stack as Compose reads it."""

import json
import os
import secrets

from tests.programs import INFRA, program, succeed

SECRETS = {
    name: secrets.token_hex(16)
    for name in ("MLFLOW_ADMIN_PASSWORD", "MLFLOW_SECRET_KEY", "POSTGRES_PASSWORD", "S3_SECRET_KEY")
}


def services(file=INFRA / "mlflow/compose.yaml", variables=SECRETS):
    options = ["--file", file, "--env-file", os.devnull, "config", "--format", "json"]
    return json.loads(succeed(program("docker-compose"), *options, env=variables))["services"]
