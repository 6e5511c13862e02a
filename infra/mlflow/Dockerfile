FROM python:3.11-slim-bookworm

COPY constraints.txt /tmp/
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt 'mlflow[auth]' boto3 psycopg2-binary

RUN useradd --create-home --uid 1000 mlflow
USER 1000
WORKDIR /home/mlflow
COPY infra/mlflow/auth.ini infra/mlflow/serve.sh ./

CMD ["bash", "serve.sh"]
