"""`trocar ui` shows the home to whoever has its link, and to nobody else."""

import os
import threading

import psutil
import pytest
import requests

from tests.harness import Lab
from tests.launch.records import large_record
from tests.programs import is_alive, run, wait_until
from trocar import RunError
from trocar.live.process import serving
from trocar.storage.home import Home
from trocar.tracking.server import Server


def test_no_request_is_answered_without_the_token(served):
    run_id = served.sweep.run_id(0)
    query = {"query": f'{{mlflowGetRun(input: {{runId: "{run_id}"}}) {{run {{info {{status}}}}}}}}'}
    asked = [
        ("GET", f"{served.address}/trocar/list", None, "Best: trial 1"),
        ("GET", served.frame, None, "a patient's frame"),
        ("GET", f"{served.address}/api/2.0/mlflow/runs/get?run_id={run_id}", None, "KILLED"),
        ("GET", f"{served.address}/ajax-api/2.0/mlflow/registered-models/search", None, "tool"),
        ("POST", f"{served.address}/graphql", query, "KILLED"),
    ]
    browser = requests.Session()
    assert browser.get(served.link).url == f"{served.address}/trocar/"
    wrong = [{}, {"Authorization": "Bearer é"}, {"Cookie": f"trocar-token-{served.port}="}]
    for method, url, body, expected in asked:
        for headers in wrong:
            refused = requests.request(method, url, json=body, headers=headers)
            assert (refused.status_code, expected in refused.text) == (403, False)
        assert expected in browser.request(method, url, json=body).text
        bearer = {"Authorization": f"Bearer {served.token}"}
        assert expected in requests.request(method, url, json=body, headers=bearer).text
    assert browser.get(served.frame, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert requests.get(f"{served.address}/?token=").status_code == 403


def test_there_is_one_port_and_the_token_is_only_in_the_link(served):
    family = served.ui.family()
    connections = (
        connection for process in family for connection in process.net_connections("all")
    )
    listening = {tuple(c.laddr) for c in connections if c.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", served.port)}
    assert served.token not in str([(process.cmdline(), process.environ()) for process in family])
    files = (path for path in served.sweep.root.rglob("*") if path.is_file())
    assert not [path for path in files if served.token.encode() in path.read_bytes()]


def test_another_user_gets_no_frame(served):
    if os.geteuid():
        pytest.skip("acting as another user needs root")
    fetch = (
        'exec 3<>/dev/tcp/127.0.0.1/$0; printf "GET %s HTTP/1.0\\r\\n%s\\r\\n\\r\\n" "$1" "$2" >&3'
    )

    def as_nobody(url):
        words = served.port, url.removeprefix(served.address), f"Host: 127.0.0.1:{served.port}"
        return run("bash", "-c", f"{fetch}; cat <&3", *words, user="nobody", cwd="/").stdout

    assert "403 Forbidden" in (refused := as_nobody(served.frame))
    assert "a patient's frame" not in refused
    assert "a patient's frame" in as_nobody(f"{served.frame}&token={served.token}")


def test_no_other_site_can_steer(served):
    url, asked = (
        f"{served.address}/trocar/sweeps/{served.sweep.folder.name}/requests",
        {"kind": "halt"},
    )
    browser = requests.Session()
    assert browser.get(served.link).headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert requests.post(url, json=asked).status_code == 403
    assert (
        browser.post(url, json=asked, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    )
    assert browser.post(url, data='{"kind": "halt"}').status_code == 400
    assert browser.post(url, json={"kind": "add", "words": "'x"}).status_code == 400
    assert "is not running" in browser.post(url, json=asked).text


@pytest.mark.parametrize("is_served", [False, True])
def test_a_bucket_is_shown_with_the_sweeps_that_begin_later(s3, tmp_path, is_served, monkeypatch):
    if is_served:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    lab = Lab(tmp_path)
    lab.home = s3.new_url()
    server = Server(Home.at(lab.home))
    server.client()
    with serving(server, 0) as interface:
        interface.wait_until_ready()
        browser = requests.Session()
        first = browser.get(interface.link()).url
        assert "There is none yet" in browser.get(f"{first}list").text
        large_record(lab, "later é", 3)
        assert 'href="sweeps/later%20%C3%A9/"' in browser.get(f"{first}list").text
        assert "Leaderboard" in browser.get(f"{first}sweeps/later é/report").text
        asked = {"kind": "add", "words": "x=0.25"}
        assert (
            "will carry this out"
            in browser.post(f"{first}sweeps/later é/requests", json=asked).text
        )
        models = browser.get(f"{first}models", allow_redirects=False).headers["Location"]
        assert models.startswith("http://127.0.0.1:1/#/models" if is_served else "../#/models")


def test_a_server_that_ends_before_it_answers_is_reported(tmp_path):
    with serving(Server(Home.at(tmp_path)), 0) as interface:
        threading.Timer(0.1, interface.process.kill).start()
        with pytest.raises(RunError, match=r"has stopped.*ui\.log says why"):
            interface.wait_until_ready()


def test_the_server_ends_with_the_command(served):
    (child,) = psutil.Process(served.ui.process.pid).children()
    served.ui.process.kill()
    assert wait_until(lambda: not is_alive(child))
