import os
import random
import shutil

import pyarrow.parquet as pq
import pytest

import trocar
from tests.platform.records import add, start_record
from trocar.markup import latex_table, markdown_table
from trocar.reporting.effects import analyses
from trocar.reporting.tables import ablation
from trocar_spaces.tree import combinations, sample

AWKWARD = "<img src=x onerror=alert(1)> $a_b^$ | [red]é\x1b[2J"


def test_effects_are_found_at_equal_epochs_and_noise_is_not(lab):
    lab.define(
        epochs=3,
        params={
            "x": {"uniform": [0, 1]},
            "shape": {"choice": ["a", "b"]},
            "ballast": {"choice": [1, 2]},
        },
    )
    record, rng = start_record(lab), random.Random(0)
    for _ in range(80):
        choices = sample(record.space.tree, rng)
        first = 0.2 * (choices["shape"] == "b") + rng.gauss(0, 0.03)
        # Ballast only looks good because those trials were trained for longer.
        add(record, choices, *([first, 0.9, 0.9] if choices["ballast"] == 2 else [first]))

    top, *others = analyses(record)[0].factors
    assert (top.name, top.importance) == ("shape", pytest.approx(0.9, abs=0.1))
    a, b = top.levels
    assert b.effect - a.effect == pytest.approx(0.2, abs=0.02)
    assert b.is_clear
    assert not any(level.is_clear for factor in others for level in factor.levels)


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
    assert table.columns == ["shape", "x", "val/score", "val/cost", "runs"]
    assert table.rows[0][1:] == ["0.1", "0.6000 ± 0.1414", "0.1000 ± 0.0000", "2"]
    assert table.rows[3] == ["plain", "0.9", "0.6000", "0.9000", "1"]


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
        assert len(widths) > 5
        assert all(widths)
        numbers = board.locator("tbody td:first-child")
        assert numbers.all_inner_texts() == ["1", "3", "0", "2"]
        board.get_by_text("val/score").click()
        assert numbers.all_inner_texts() == ["2", "0", "3", "1"]
    assert not trouble
