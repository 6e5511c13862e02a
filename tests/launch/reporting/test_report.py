import base64
import html
import os
import re
import shutil
import socket
import stat
from importlib import import_module

import pyarrow.parquet as pq
import pytest

import trocar
from tests.launch.records import add, memory_record, start_record
from trocar.analysis.naming import value_text
from trocar.reporting.ablation import ablation
from trocar.reporting.page import render
from trocar.storage.home import Home
from trocar.store.header import Environment
from trocar.text import latex_table, markdown_table
from trocar_spaces import load_space
from trocar_spaces.tree import combinations, dimensions, parse_params

AWKWARD = "<img src=x onerror=alert(1)> $a_b^$ | [red]é\x1b[2J"


@pytest.fixture
def grid(lab):
    params = {"shape": {"grid": [AWKWARD, "plain"]}, "x": {"grid": [0.1, 0.9]}}
    lab.define(trials=None, epochs=1, params=params, objective=["val/score", "val/cost"])
    record = start_record(lab)
    for number, cell in enumerate(combinations(record.space.tree)):
        add(record, cell, [0.5, 0.8, 0.4, 0.6][number])
    add(record, record.trials[0].choices, 0.7, seed=1, confirms=0)
    record.update(finished=True)
    return record


def test_a_grid_becomes_the_papers_table(grid):
    table = ablation(grid)
    assert table.columns[:4] == ["shape", "x", "val/score", "val/cost"]
    assert table.rows[0][1:-1] == ["0.1", "0.5000", "0.1000", "reference", "1"]
    assert table.rows[3][2:] == ["0.6000", "0.9000", "+0.1000 (one seed)", "1", "behind (one seed)"]


def test_names_stay_text_in_tables():
    rows = [["a|b <i> *c* learning_rate _d_ 5% ± $"]]
    assert markdown_table(["x"], rows).endswith(r"| a\|b \<i\> \*c\* learning_rate \_d\_ 5% ± \$ |")
    assert (
        r"a\textbar{}b \textless{}i\textgreater{} *c* learning\_rate \_d\_ 5\% $\pm$ \$ \\"
        in latex_table(["x"], rows)
    )


def test_names_stay_text_in_the_terminal(lab, grid):
    assert r"$a_b^$ | [red]é\x1b[2J" in lab.run("status", "toy")


def test_the_files_are_written_and_attached(lab, grid):
    folder = trocar.report("toy", home=lab.home).parent
    trials = pq.read_table(folder / "trials.parquet").to_pydict()
    assert trials["value"] == [0.5, 0.8, 0.4, 0.6, 0.7]
    assert trials["params.shape"][0] == AWKWARD
    assert pq.read_table(folder / "epochs.parquet").num_rows == 5
    attached = lab.mlflow().list_artifacts(lab.status()["run_id"], "report")
    assert {"report/report.html", "report/toy-ablation.tex"} <= {file.path for file in attached}


def test_a_page_outside_the_home_is_for_its_owner_only(lab, grid, tmp_path):
    old = tmp_path / "report.html"
    old.touch(0o644)
    assert trocar.report("toy", out=tmp_path, home=lab.home) == old
    assert stat.S_IMODE(old.stat().st_mode) == 0o600
    assert "Leaderboard" in old.read_text()
    # In the home, a lab that shares it can read the page and its copy in MLflow.
    copies = [*lab.home.glob("artifacts/**/report.html"), trocar.report("toy", home=lab.home)]
    assert [file.stat().st_mode for file in copies] == [lab.file.stat().st_mode] * 2


def test_a_wait_for_mlflow_is_announced(lab, grid, monkeypatch):
    module, told = import_module("trocar.commands.report"), []
    # It takes connections and never answers, until the wait has been announced.
    with socket.create_server(("127.0.0.1", 0)) as server:

        def warn(message):
            told.append(message)
            server.close()

        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setattr(module, "_SILENT_SECONDS", 0.1)
        monkeypatch.setattr(module, "warn", warn)
        page = trocar.report("toy", home=lab.home)
    assert f"The report is written: {page}\nWaiting for MLflow" in told[0]
    assert "not attached" in told[-1]


def test_two_definitions_of_a_metric_share_no_table_and_no_axis(tmp_path):
    records = []
    for name, version in (("old", 1), ("new", 2), ("newer", 2)):
        records.append(record := memory_record({"x": {"uniform": [0, 1]}}))
        add(record, {"x": 0.5}, 0.5)
        record.update(metrics_version=version, space=record.header.space | {"name": name})
    overview = render(records, Home.at(tmp_path)).split("</article>")[0]
    tables = re.findall(r"<table.*?</table>", overview, re.DOTALL)
    assert [re.findall(r">(\w+)</a>", table) for table in tables] == [["old"], ["new", "newer"]]
    assert "The definition of val/score changed" in overview
    (chart,) = re.findall(r'base64,(.*?)"', overview)
    assert re.findall(r">(old|new|newer)<", base64.b64decode(chart).decode()) == ["new", "newer"]


def test_the_page_says_which_trials_ran_with_other_software(tmp_path):
    record = memory_record({"x": {"uniform": [0, 1]}})
    record.update(environments=[Environment({"torch": "2.1"}, {"mine.py": "a"})])
    record.note(add(record, {"x": 0.1}, 0.5), environments=[0])
    record.begin_run(record.space, Environment({"torch": "2.1"}, {"mine.py": "b"}, ["mine.py"]))
    record.begin_run(record.space, Environment({"torch": "2.2"}, {"mine.py": "b"}))
    assert "the same software" not in render([record], Home.at(tmp_path))
    record.note(add(record, {"x": 0.2}, 0.5), environments=[2])
    assert (
        "Before training or continuing trial 1, torch went from 2.1 to 2.2; "
        "a change to mine.py was accepted."
    ) in render([record], Home.at(tmp_path))


def test_the_page_can_reproduce_the_trial_that_ships(lab, tmp_path):
    lab.define(epochs=1, confirm={"finalists": 1, "seeds": 3})
    record = start_record(lab)
    add(record, {"x": 0.123456789}, 0.5)
    for seed, score in ((71, 0.4), (72, 0.45), (73, 0.6)):
        add(record, record.trials[0].choices, score, seed=seed, confirms=0)
    page = html.unescape(render([record], Home.at(tmp_path)))
    assert "Its median seed ships: trial 2" in page
    assert "0.4500 (trial 2)" in page
    (tmp_path / "again.yaml").write_text(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1])
    again = load_space(tmp_path / "again.yaml")
    assert (again.search.seed, again.params) == (72, record.resolved(record.trials[2]))
    assert again.params["x"] == 0.123456789


def test_a_sweep_has_one_training_time(tmp_path):
    record = memory_record({"x": {"uniform": [0, 1]}})
    record.note(add(record, {"x": 0.5}, 0.5), setup_seconds=40)
    page = render([record, record], Home.at(tmp_path))
    assert set(re.findall(r'data-value="[^"]*">(.*?)<', page)) == {"50 s"}


def test_an_option_without_a_name_is_shown_by_its_settings():
    options = [{"on": True, "size": 3, "decay": {"uniform": [0, 1]}}, {"on": False, "size": 3}]
    (node, _), _ = dimensions(parse_params({"cbs": {"choice": options}}))
    assert [value_text(node, label) for label in node.options] == ["on=true", "on=false"]


def test_a_sweep_with_nothing_trained_has_a_report(lab):
    record = start_record(lab)
    record.add_trial({"x": 0.5}, 1)
    assert "No trial has a score" in trocar.report("toy", home=lab.home).read_text()


@pytest.mark.slow
def test_the_page_in_a_browser(lab, grid):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    add(start_record(lab, "name=second"), grid.trials[0].choices, 0.3)
    file = trocar.report("toy", "second", home=lab.home)
    trouble = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on(
            "request", lambda r: r.url.startswith(("data:", file.as_uri())) or trouble.append(r)
        )
        page.goto(file.as_uri())

        assert page.locator("h1").all_inner_texts() == ["2 sweeps side by side", "toy", "second"]
        board = page.locator(".leaderboard").first
        assert AWKWARD in board.text_content()
        assert page.locator("img[src=x]").count() == 0
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        assert len(widths) > 4
        assert all(widths)
        numbers = board.locator("tbody td:first-child")
        assert numbers.all_inner_texts() == ["1", "3", "0", "2"]
        board.get_by_text("time").click()
        board.get_by_text("val/score").click()
        assert numbers.all_inner_texts() == ["1", "3", "0", "2"]
        board.get_by_text("val/score").click()
        assert numbers.all_inner_texts() == ["2", "0", "3", "1"]
    assert not trouble
