#!/usr/bin/env bash
# Start MLflow behind its login. compose.yaml gives the addresses and credentials.
set -euo pipefail

python - <<'PYTHON'
import boto3

s3 = boto3.client("s3")
if not any(bucket["Name"] == "mlflow" for bucket in s3.list_buckets()["Buckets"]):
    s3.create_bucket(Bucket="mlflow")
PYTHON

# Artifacts pass through the server, so that no client needs the store's key.
export MLFLOW_AUTH_CONFIG_PATH=$PWD/auth.ini
exec mlflow server --app-name basic-auth \
  --backend-store-uri postgresql+psycopg2:///mlflow \
  --artifacts-destination s3://mlflow
