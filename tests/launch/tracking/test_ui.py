"""`trocar ui` shows the home to whoever has its link, and to nobody else."""

import os
import re
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
import requests
from PIL import Image

from tests.launch.tracking.mirrored import Mirrored, constant_model
from tests.programs import absent, background, free_ports, is_alive, program, run, wait_until
from trocar import RunError
from trocar.storage.home import Home
from trocar.tracking.server import Server
from trocar.tracking.ui import serving


@pytest.fixture(scope="module")
def served(new_lab):
    lab, (port,) = new_lab(), free_ports(1)
    sweep = Mirrored(lab.home, 0.5, 0.7, 0.6)
    sweep.record.update(finished=True)
    sweep.sync()
    sweep.promote(constant_model(lab.folder, "a"))
    Image.new("RGB", (64, 48), "red").save(sweep.artifacts(0).folder / "overlay.png")
    (lab.home / "sweeps/broken").mkdir()
    (lab.home / "sweeps/broken/record.jsonl").write_text("not\njson\n")
    command = [sys.executable, "-m", "trocar", "ui", "--port", port, "--home", lab.home]
    with background(command, lab.folder / "ui.txt", dict(os.environ)) as ui:
        ui.until(lambda: "Ctrl-C" in ui.output)
        link, token = re.search(r"(http\S+token=(\w+))\n", ui.output).groups()
        address = f"http://127.0.0.1:{port}"
        frame = f"{address}/get-artifact?run_id={sweep.run_id(0)}&path=checkpoint/pictures/1.png"
        yield SimpleNamespace(
            sweep=sweep, ui=ui, port=port, link=link, token=token, address=address, frame=frame
        )


def test_no_request_is_answered_without_the_token(served):
    run_id = served.sweep.run_id(0)
    query = {"query": f'{{mlflowGetRun(input: {{runId: "{run_id}"}}) {{run {{info {{status}}}}}}}}'}
    asked = [
        ("GET", served.frame, None, "a patient's frame"),
        ("GET", f"{served.address}/api/2.0/mlflow/runs/get?run_id={run_id}", None, "KILLED"),
        ("GET", f"{served.address}/ajax-api/2.0/mlflow/registered-models/search", None, "tool"),
        ("POST", f"{served.address}/graphql", query, "KILLED"),
    ]
    browser = requests.Session()
    assert browser.get(served.link).url.startswith(f"{served.address}/#/experiments/")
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


@pytest.mark.slow
def test_the_printed_links_open_the_ranked_trials_and_the_registry(served, tmp_path):
    from playwright.sync_api import Error, sync_playwright

    info = served.sweep.run(0).info
    experiment = f"{served.address}/#/experiments/{info.experiment_id}"
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=program("chromium"))
        except Error as error:
            absent(f"Chromium does not start: {error}")
        page, refused = browser.new_page(viewport={"width": 1500, "height": 800}), []
        page.set_default_timeout(60_000)
        page.on("response", lambda got: got.status == 403 and refused.append(got.url))
        page.goto(served.link)
        trials = page.get_by_role("link", name=re.compile(r"^00\d x="))
        trials.nth(2).wait_for()
        from_the_top = sorted(trials.all(), key=lambda trial: trial.bounding_box()["y"])
        assert [trial.inner_text()[:3] for trial in from_the_top] == ["001", "002", "000"]
        page.screenshot(path=tmp_path / "trials.png")
        page.goto(f"{experiment}/runs/{info.run_id}/artifacts/overlay.png")
        page.wait_for_function(
            "[...document.images].some(i => i.naturalWidth == 64 && i.naturalHeight == 48)"
        )
        page.screenshot(path=tmp_path / "artifact.png")
        page.goto(re.search(r"Registered models: (\S+)", served.ui.output)[1])
        # MLflow greets a new profile with a dialog, which would take a real click.
        page.get_by_role("link", name="Version 1").first.dispatch_event("click")
        page.get_by_text("The card").wait_for()
        page.screenshot(path=tmp_path / "model.png")
    # Browsers ask for a web app's manifest without cookies.
    assert [url for url in refused if not url.endswith("manifest.json")] == []


def test_a_server_that_ends_before_it_answers_is_reported(tmp_path):
    with serving(Server(Home.at(tmp_path)), 0, {}) as interface:
        threading.Timer(0.1, interface.process.kill).start()
        with pytest.raises(RunError, match=r"has stopped.*ui\.log says why"):
            interface.wait_until_ready()


def test_the_server_ends_with_the_command(served):
    (child,) = psutil.Process(served.ui.process.pid).children()
    served.ui.process.kill()
    assert wait_until(lambda: not is_alive(child))
