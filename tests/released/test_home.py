"""A home that a released trocar filled keeps working, where it lies and after a move."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest

import trocar
from tests.programs import REPOSITORY, absent, run, succeed
from tests.released.fill_home import SWEEPS
from trocar.execution.ray.connection import connect
from trocar.storage.home import Home
from trocar.tracking.server import Server

pytestmark = pytest.mark.slow

RELEASES = ["b8c871f", "ef785c4"]
# These releases leave it running, and now and then it crashes their exit.
WITHOUT_RAYS_EXPORTER = {"RAY_enable_metrics_collection": "0", "RAY_enable_open_telemetry": "0"}


def fill(release, code, folder):
    """Have the release's own code fill the folder."""
    if run("git", "-C", REPOSITORY, "archive", "-o", code / "code.tar", release).returncode:
        absent(f"this checkout lacks the commit {release}")
    shutil.unpack_archive(code / "code.tar", code)
    path = os.pathsep.join(str(code / name) for name in ("launch", "search_spaces", "trainables"))
    variables = os.environ | WITHOUT_RAYS_EXPORTER | {"PYTHONPATH": path}
    script = Path(__file__).with_name("fill_home.py")
    succeed(sys.executable, "-P", script, folder, cwd=code, env=variables)
    (folder / "home").rename(folder / "untouched")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The folder that each release filled."""
    new = tmp_path_factory.mktemp
    folders = {release: fill(release, new("code"), new(release)) for release in RELEASES}
    with connect():
        yield folders


@dataclass
class Case:
    name: str
    home: Path
    stored: Path

    @property
    def expected(self):
        return json.loads((self.stored / "expected.json").read_text())[self.name]

    def sweep(self, *more):
        space, *overrides = SWEEPS[self.name]
        return trocar.sweep(space, [*overrides, *more], home=self.home)

    def assert_predicts_as_before(self, model, out):
        source = self.stored / self.expected["input"]
        written = trocar.predict(model, source, out, home=self.home)
        data = [file for file in written if file.name.endswith((".mask.png", "captions.csv"))]
        assert data
        for file in data:
            assert file.read_bytes() == (self.stored / self.name / file.name).read_bytes()


@pytest.fixture(scope="module", params=list(product(RELEASES, ["home", "moved"])), ids="-".join)
def home(request, stored):
    release, name = request.param
    original, place = stored[release] / "untouched", stored[release] / name
    if request.param == ("ef785c4", "moved"):
        assert trocar.move(original, place) == []
    else:
        shutil.copytree(original, place)
    yield place
    shutil.rmtree(stored[release] / name)


@pytest.fixture(params=SWEEPS)
def case(request, home):
    return Case(request.param, home, home.parent)


def results(status):
    return [(t["params"], t["epochs"], t["value"], t["run_id"]) for t in status["trials"]]


def extractors(home):
    return set(home.glob("cache/reports-extractor/*"))


def test_it_opens_and_its_model_is_the_same(case, tmp_path):
    name, home, expected = case.name, case.home, case.expected
    status = trocar.status(name, home=home)
    assert status["state"] == ("finished" if name == "demo" else "paused")
    assert (results(status), status["best"]) == (
        results(expected["status"]),
        expected["status"]["best"],
    )
    assert name in trocar.report(name, home=home).read_text()
    case.assert_predicts_as_before(name, tmp_path)
    scores = trocar.evaluate(name, name, home=home)
    assert {key: scores[key] for key in expected["scores"]} == pytest.approx(expected["scores"])
    assert trocar.promote(name, name, trial=0, home=home).reason == "It is the champion already."


def test_it_resumes_extends_and_promotes(case, tmp_path):
    name, home = case.name, case.home
    stages = extractors(home)
    assert case.sweep()["state"] == "finished"
    status = case.sweep("budget.trials=4")
    assert [trial["error"] for trial in status["trials"]] == [None] * 4
    for before, after in zip(case.expected["status"]["trials"], status["trials"], strict=False):
        assert (after["params"], after["run_id"]) == (before["params"], before["run_id"])
        assert after["epochs"] >= before["epochs"]
    if name == "demo-reports" and not stages:
        # `trocar move` leaves the cache behind, so the same extractor is built again.
        built, before = ({p.stem for p in extractors(h)} for h in (home, case.stored / "untouched"))
        assert built == before != set()
    else:
        # New trials start their extractor as the old ones did, so they share it.
        assert extractors(home) == stages

    promotion = trocar.promote(name, name, trial=3, force=True, home=home)
    assert "over 3 test videos" in promotion.reason
    client = Server(Home.at(home)).client()
    assert client.get_metric_history(status["trials"][3]["run_id"], status["objective"])
    case.assert_predicts_as_before(f"models:/{name}/1", tmp_path / "by number")
    trocar.rollback(name, home=home)
    case.assert_predicts_as_before(name, tmp_path / "rolled back")
