"""The live pages and MLflow's, in Chromium. Each test leaves screenshots in its `tmp_path`."""

import re

import pytest
from playwright.sync_api import expect

from tests.launch.records import large_record

pytestmark = pytest.mark.slow
expect.set_options(timeout=120_000)

WIDTHS = {"laptop": 1400, "phone": 390}
FUNCTION = """
import pathlib, time, trocar

def train(x=0.5, epochs=3):
    for epoch in range(1, epochs + 1):
        while epoch > 1 and pathlib.Path("faults/holds").exists():
            time.sleep(0.05)
        if x == 0.9:
            raise ValueError("<i>no good</i>")
        trocar.log({"score": x + epoch})
"""


@pytest.fixture(params=WIDTHS)
def page(request, browser):
    page = browser.new_page(viewport={"width": WIDTHS[request.param], "height": 800})
    page.set_default_timeout(120_000)
    page.on("dialog", lambda dialog: dialog.accept())
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def assert_nothing_is_cut_off(page):
    page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    edges = page.eval_on_selector_all("img", "all => all.map(i => i.getBoundingClientRect().right)")
    assert 0 < max(edges) <= width


def test_a_running_sweep_is_watched_and_steered(served, page, tmp_path):
    lab, name = served.lab, f"live {page.viewport_size['width']}"
    page.goto(served.link)
    expect(page.get_by_text("Best: trial 1").first).to_be_visible()
    (lab.folder / "steered.py").write_text(FUNCTION)
    (lab.faults / "holds").touch()
    lab.define(2, name=name, pipeline="steered:train", metrics={"score": "max"}, data={})
    driver = lab.start("sweep", lab.file)
    expect(page.get_by_text(re.compile("Running, by .* 2 of 2 trials"))).to_be_visible()
    page.screenshot(path=tmp_path / "home.png")
    page.get_by_role("link", name=name).click()
    expect(page.get_by_text("Trial 0 is in epoch 2 of 3")).to_be_visible()

    answer, board = page.locator("#answer"), page.locator(".leaderboard")
    board.locator("button[data-kind=stop][data-trial='1']").click()
    expect(answer).to_have_text("Trial 1 is stopped for good.")
    page.get_by_text("Steer it").click()
    for label, words, said in (
        ("Train a configuration", "x=7", "the space holds 0 to 1"),
        ("Train a configuration", "x=0.9", "Trial 2 is added"),
        ("Change budget or space", "budget.trials=3", "now has budget.trials=3"),
    ):
        page.get_by_label(label).fill(words)
        page.get_by_label(label).press("Enter")
        expect(answer).to_contain_text(said)
    board.get_by_text("trial", exact=True).click()
    board.locator("button[data-kind=add][data-trial='1']").click()
    expect(answer).to_contain_text("Trial 1 goes on")
    expect(page.locator(".acts li")).to_have_count(4)
    assert_nothing_is_cut_off(page)
    page.screenshot(path=tmp_path / "running.png", full_page=True)

    page.get_by_text("Stop the sweep").click()
    expect(page.get_by_text("It was interrupted")).to_be_visible()
    assert driver.wait(60) == 143
    (lab.faults / "holds").unlink()
    lab.run("sweep", lab.file)
    expect(page.locator(".failures")).to_contain_text("Trial 2: ValueError: <i>no good</i>")
    expect(page.get_by_text("so far")).to_have_count(0)
    # The order that was chosen has outlasted each update.
    expect(board.locator("tbody td:first-child")).to_have_text(["0", "1", "2", "3"])
    board.get_by_role("link", name="log").nth(2).click()
    expect(page.locator("body")).to_contain_text("Traceback")


def test_a_sweep_of_2000_trials(served, page, tmp_path):
    if not (served.lab.home / "sweeps/large").exists():
        served.lab.define()
        large_record(served.lab, "large")
    page.goto(f"{served.link}&open=sweeps/large/")
    board = page.locator(".leaderboard")
    expect(board.locator("tbody tr")).to_have_count(2000)
    expect(page.locator(".verdict")).to_contain_text("which exceeds the noise")
    expect(page.locator(".failures")).to_contain_text("<b>no good</b>")
    board.get_by_text("ballast").click()
    sizes = [int(text) for text in board.locator("td:last-child").all_text_contents()]
    assert sizes == sorted(sizes)
    assert_nothing_is_cut_off(page)
    page.screenshot(path=tmp_path / "large.png", full_page=True)


def test_numbers_within_text_sort_by_their_size(served, browser):
    page = browser.new_page()
    page.goto(served.link)
    ordered = ["-0.5", "-0.1", "2e-05", "0.15", "0.5", "[96, 64]", "[128, 96]", "net-9", "net-10"]
    sort = "texts => texts.sort((a, b) => compare(pieces(a), pieces(b)))"
    assert page.evaluate(sort, ordered[::-1]) == ordered


def test_the_links_open_the_ranked_trials_and_the_registry(served, browser, tmp_path):
    page, refused = browser.new_page(viewport={"width": 1500, "height": 800}), []
    page.set_default_timeout(60_000)
    page.on("response", lambda got: got.status == 403 and refused.append(got.url))
    name, info = served.sweep.folder.name, served.sweep.run(0).info
    page.goto(re.search(rf"Trials of {name}: (\S+)", served.ui.output)[1])
    trials = page.get_by_role("link", name=re.compile(r"^00\d x="))
    trials.nth(2).wait_for()
    from_the_top = sorted(trials.all(), key=lambda trial: trial.bounding_box()["y"])
    assert [trial.inner_text()[:3] for trial in from_the_top] == ["001", "002", "000"]
    expect(page.get_by_role("gridcell", name="0.7", exact=True).first).to_be_visible()
    page.screenshot(path=tmp_path / "trials.png")

    experiment = f"{served.address}/#/experiments/{info.experiment_id}"
    # As the list of experiments links to it.
    fresh = browser.new_page()
    fresh.goto(served.link)
    fresh.goto(experiment)
    expect(fresh.get_by_role("gridcell").get_by_role("link", name=name)).to_be_visible()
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
