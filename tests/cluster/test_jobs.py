"""From `trocar submit` to a model that loads from the MLflow server."""

import json
import sys

import pytest
import requests

from tests.cluster.mlflow_stack import LOGIN_VARIABLES
from tests.cluster.ray_cluster import TOKEN
from tests.infra.compose import SECRETS
from tests.programs import succeed

pytestmark = pytest.mark.slow


def test_the_stores_refuse_anonymous_requests(mlflow):
    for path in ("2.0/mlflow/experiments/search?max_results=1", "2.0/mlflow-artifacts/artifacts"):
        assert requests.get(f"{mlflow.uri}/api/{path}").status_code == 401
    assert requests.get(f"{mlflow.s3}/mlflow").status_code == 403


def test_a_submitted_sweep_is_followed_stopped_and_resumed(cluster, mlflow, sweep):
    sweep.environment |= {"RAY_ADDRESS": cluster.url, "MLFLOW_TRACKING_URI": mlflow.uri}
    sweep.environment |= LOGIN_VARIABLES
    sweep.gate.touch()
    with sweep.start("submit", "space.yaml", "--follow") as follower:
        follower.until(lambda: sweep.held(3))
        follower.until(lambda: follower.output.count("epoch 1/3") == 3)
        follower.until(lambda: len(mlflow.runs(sweep.name)) == 4)
        assert "already running" in sweep.run("submit", "space.yaml", code=2)
        sweep.run("stop", sweep.name)
        assert follower.wait() == 143, follower.output
    assert "RUNNING" not in {run["info"]["status"] for run in mlflow.runs(sweep.name)}

    sweep.gate.unlink()
    assert sweep.run("submit", "space.yaml").startswith(f"Submitted {sweep.name} as ")
    log = sweep.run("follow", sweep.name)
    assert f"Resuming {sweep.name}" in log
    assert sorted(sweep.epochs().values()) == [[1, 2, 2, 3]] * 3 + [[1, 2, 3]]
    status = json.loads(sweep.run("status", sweep.name, "--json"))
    assert {run["info"]["run_id"]: run["info"]["status"] for run in mlflow.runs(sweep.name)} == {
        run["run_id"]: "FINISHED" for run in [status, *status["trials"]]
    }

    jobs = json.dumps(cluster.ask("/api/jobs/"))
    places = {"output": follower.output + log, "jobs": jobs, "database": mlflow.dump()}
    files = [*sweep.home.rglob("*"), *cluster.folder.rglob("logs/*"), *mlflow.folder.glob("*.log")]
    places |= {file: file.read_text("latin-1") for file in files if file.is_file()}
    assert all(sweep.name in places[place] for place in ("output", "jobs", "database"))
    secrets = [TOKEN, *SECRETS.values()]
    assert not [place for place, text in places.items() if any(s in text for s in secrets)]


LOAD = """
import base64, io, mlflow, pandas
from PIL import Image

frame = io.BytesIO()
Image.new("RGB", (96, 64), "red").save(frame, "PNG")
model = mlflow.pyfunc.load_model("models:/cluster-demo@champion")
answer = model.predict(pandas.DataFrame({"image": [base64.b64encode(frame.getvalue()).decode()]}))
print(Image.open(io.BytesIO(base64.b64decode(answer["mask"][0]))).size)
"""


def test_the_winner_is_promoted_and_loads_from_the_server(cluster, mlflow, sweep):
    sweep.environment |= {"MLFLOW_TRACKING_URI": mlflow.uri} | LOGIN_VARIABLES
    tiny = ["budget.trials=1", "budget.epochs=1"]
    sweep.run("submit", "demo", *tiny, "--address", cluster.url, "--follow")
    sweep.run("promote", "demo", "--name", "cluster-demo")

    sweep.home.joinpath("sweeps/demo").rename(sweep.folder / "out-of-reach")
    assert "(96, 64)" in succeed(sys.executable, "-c", LOAD, env=sweep.environment)
    assert list(mlflow.folder.glob("s3/mlflow_*.dat"))
