"""The home's own MLflow in a bucket serves any machine, each of which starts with no cache."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import mlflow.pyfunc
import pytest
import requests

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model, messages
from tests.programs import wait_until
from trocar.live import process as ui
from trocar.storage.generations import Generations, connect
from trocar.storage.home import Home
from trocar.tracking.server import Server


@pytest.fixture
def elsewhere(s3, monkeypatch, tmp_path):
    caches = (str(tmp_path / f"cache-{number}") for number in itertools.count())
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", next(caches))


@pytest.fixture
def sweep(s3, lab):
    trocar.move(lab.home, url := f"{s3.new_url()}/a lab's 100%")
    made = Mirrored(url, 0.5, 0.7)
    made.record.update(finished=True)
    return made


def owners(sweep):
    return {path.split("/")[0] for path in sweep.home.objects.files("artifacts")}


def test_runs_and_models_outlast_every_cache(sweep, s3, elsewhere, tmp_path):
    assert sweep.sync() == []
    for answer in "ab":
        elsewhere()
        version = sweep.promote(constant_model(tmp_path, answer))
    elsewhere()
    sweep.assert_whole()
    assert sweep.files(1) == {"pictures/1.png"}
    assert (version.number, version.run_id, sweep.answer()) == (2, sweep.run_id(0), "b")
    elsewhere()
    with messages((told := []).append):
        assert trocar.rollback("tool", home=sweep.root) == 1
    assert mlflow.pyfunc.load_model(told[0].partition(" from ")[2]).predict([0]) == "a"
    assert trocar.clean("toy", home=sweep.root) == {}
    elsewhere()
    trocar.report("toy", home=sweep.root)
    assert [path for path in sweep.home.objects.files("artifacts") if "report.html" in path]

    paths = []
    s3.relay.fault = lambda method, path: paths.append(path)
    assert not trocar.status("toy", home=sweep.root)["mlflow_is_behind"]
    assert not [path for path in paths if ".db.gz" in path or "mlflow%2F" in path]

    elsewhere()
    sweep.home.run_files("0" * 32).write("artifacts/config.yaml", b"of a run that was not stored")
    sweep.delete()
    elsewhere()
    assert owners(sweep) == {"models"}
    assert not sweep.client.get_experiment_by_name("toy")
    assert [row["champion"] for row in trocar.list(home=sweep.root)["models"]] == [1]
    assert sweep.answer() == "a"


def test_a_round_that_was_not_stored_is_sent_again_and_leaves_no_files(sweep, s3, elsewhere):
    other = Generations(sweep.home.objects.below("mlflow"))
    rivals = [sweep.home.objects.read("mlflow/000000001.db.gz")]

    def overtake(method, path):
        if rivals and "config.yaml" in path:
            sweep.home.objects.create(f"mlflow/{max(other.listed()) + 1:09d}.db.gz", rivals.pop())

    s3.relay.fault = overtake
    assert "frozen or cut off" in sweep.sync()[0]
    elsewhere()
    sweep.assert_whole()
    assert not sweep.is_behind
    assert len(owners(sweep)) == 3


def test_a_server_gets_no_database_and_no_lock(s3, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", s3.relay.url)
    Server(home := Home.at(s3.new_url())).client()
    assert not s3.relay.requests
    assert not home.database.exists()


def test_the_interface_follows_the_bucket_and_refuses_edits(sweep, monkeypatch):
    sweep.sync()
    monkeypatch.setattr(ui, "_REFRESH_SECONDS", 0.2)
    server, run = sweep.server, sweep.run(0).info
    with ui.serving(server, 0) as interface:
        browser, address = requests.Session(), f"http://127.0.0.1:{interface.port}"
        browser.get(interface.link())
        api = f"{address}/ajax-api/2.0/mlflow"
        file = f"{address}/get-artifact?run_id={run.run_id}&path="
        assert browser.get(f"{file}checkpoint/pictures/1.png").text == "a patient's frame"
        assert browser.get(f"{file}absent.txt").status_code == 404
        listed = browser.get(f"{api}/artifacts/list?run_id={run.run_id}").json()["files"]
        assert {(f["path"], f["is_dir"]) for f in listed} == {
            ("checkpoint", True),
            ("config.yaml", False),
        }
        found = browser.post(f"{api}/runs/search", json={"experiment_ids": [run.experiment_id]})
        assert len(found.json()["runs"]) == 3
        refused = browser.post(f"{api}/runs/delete", json={"run_id": run.run_id})
        assert (refused.status_code, "cannot be edited" in refused.text) == (400, True)

        other = Generations(sweep.home.objects.below("mlflow"))
        with other.changing(), connect(other.file) as database, database:
            database.execute("UPDATE experiments SET name = 'renamed' WHERE name = 'toy'")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(interface.wait, server)
            try:
                named = f"{api}/experiments/get?experiment_id={run.experiment_id}"
                wait_until(lambda: "renamed" in browser.get(named).text)
            finally:
                interface.process.stdin.close()
        assert waiting.result() is None
