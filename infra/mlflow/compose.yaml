# MLflow behind a login, on PostgreSQL and SeaweedFS. README.md says how to write .env.
name: trocar-mlflow

services:
  mlflow:
    build:
      context: ../..
      dockerfile: infra/mlflow/Dockerfile
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    networks: [default, stores]
    ports:
      - ${MLFLOW_BIND:-127.0.0.1}:5000:5000
    environment:
      # Inside the container. `ports` decides who can reach it.
      MLFLOW_HOST: 0.0.0.0
      MLFLOW_SERVER_ALLOWED_HOSTS: localhost:*,127.0.0.1:*,${MLFLOW_NAME:-localhost},${MLFLOW_NAME:-localhost}:*
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: http://${MLFLOW_NAME:-localhost}:5000,https://${MLFLOW_NAME:-localhost}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in .env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      # Not in the database's URI, which shows in process lists and error messages.
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_ACCESS_KEY_ID: mlflow
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}
      AWS_EC2_METADATA_DISABLED: "true"

  postgres:
    image: postgres:15
    restart: unless-stopped
    networks: [stores]
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 24

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    networks: [stores]
    volumes: [s3:/data]
    # Only the S3 gateway asks for a key, so the rest stays on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -volume.max=0
      - -master.volumeSizeLimitMB=1024
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: mlflow
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

networks:
  stores: {internal: true}

volumes:
  postgres:
  s3:
