"""From `trocar submit` to a model that loads from the MLflow server."""

import json
import signal
import sys

import pytest
import requests

from tests.cluster.mlflow_stack import LOGIN_VARIABLES
from tests.cluster.ray_cluster import TOKEN
from tests.cluster.sweeps import TROCAR
from tests.infra.compose import SECRETS
from tests.programs import background, free_ports, run, succeed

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
        elsewhere = sweep.run("stop", sweep.name, code=2, TROCAR_HOME=str(sweep.folder / "other"))
        assert f"with its home at {sweep.home}, and not at" in elsewhere
        colleague = [*TROCAR, "stop", sweep.name]
        assert "give its --home" in run(*colleague, env=sweep.environment, cwd=sweep.folder).stdout
        assert "has ended" in sweep.run("stop", sweep.name, RAY_ADDRESS=None)
        assert follower.wait() == 143, follower.output
    assert "RUNNING" not in {run["info"]["status"] for run in mlflow.runs(sweep.name)}

    sweep.gate.unlink()
    assert sweep.run("submit", "space.yaml").startswith(f"Submitted {sweep.name} as ")
    log = sweep.run("follow", sweep.name, TROCAR_HOME=None)
    assert "had already ended" in sweep.run("stop", sweep.name, TROCAR_HOME=None)
    assert not (sweep.lab / "trocar-home").exists()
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


TUNNEL = """
import asyncio, sys

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def join(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", sys.argv[2])
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

async def main():
    server = await asyncio.start_server(join, "127.0.0.1", sys.argv[1])
    print("open", flush=True)
    await server.serve_forever()

asyncio.run(main())
"""
CRASH = """
import os, ray, time
ray.init(logging_level="ERROR")
print("before", flush=True)
while os.path.exists({gate!r}):
    time.sleep(0.1)
print("after", flush=True)
os.abort()
"""


def test_follow_rides_out_a_broken_tunnel_and_shows_no_cpp(cluster, sweep):
    sweep.gate.touch()
    (script := sweep.folder / "crash.py").write_text(CRASH.format(gate=str(sweep.gate)))
    job = {"entrypoint": f"exec python {script}", "submission_id": "crash"}
    requests.post(
        f"{cluster.url}/api/jobs/", json=job, headers={"Authorization": f"Bearer {TOKEN}"}
    )
    (port,) = free_ports(1)
    address = f"http://127.0.0.1:{port}"
    tunnel = [sys.executable, "-c", TUNNEL, port, cluster.dashboard_port]
    with background(tunnel, sweep.folder / "tunnel.log", {}) as first:
        first.until(lambda: first.output)
        with sweep.start("follow", "crash", "--address", address) as follower:
            follower.until(lambda: "before" in follower.output)
            first.kill()
            follower.until(lambda: "Waiting" in follower.output)
            sweep.gate.unlink()
            with background(tunnel, sweep.folder / "tunnel.log", {}):
                assert follower.wait() == 128 + signal.SIGABRT
    waiting = f"Waiting, since the Jobs API at {address} does not answer."
    assert follower.output.splitlines()[:3] == ["before", waiting, "after"]
    for raw in ("logging.cc", "SIGABRT received", "PC: @"):
        assert raw in cluster.ask("/api/jobs/crash/logs")["logs"]
        assert raw not in follower.output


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
    ending = ["--report", "--promote", "cluster-demo"]
    sweep.run("submit", "demo", *tiny, *ending, "--address", cluster.url, "--follow")
    assert sweep.home.joinpath("reports/demo/report.html").exists()

    sweep.home.joinpath("sweeps/demo").rename(sweep.folder / "out-of-reach")
    assert "(96, 64)" in succeed(sys.executable, "-c", LOAD, env=sweep.environment)
    assert list(mlflow.folder.glob("s3/mlflow_*.dat"))
