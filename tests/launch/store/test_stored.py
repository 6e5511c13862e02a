"""Stored sweeps carry on in a later release, and after a move. Never regenerate tests/stored."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import trocar
from tests.programs import REPOSITORY

STORED_PARAMS = {
    "variant": {
        "grid": [{"name": "a", "x": 0.5}, {"name": "b", "x": 0.1}, {"name": "c", "shape": "nan"}]
    }
}


@pytest.mark.parametrize(
    "stored", sorted((REPOSITORY / "tests/stored").iterdir()), ids=lambda p: p.name
)
def test_a_stored_sweep_opens_and_extends_with_a_new_option(lab, shared_ray, stored):
    shutil.copytree(stored, lab.home / "sweeps/toy")
    before = lab.status()
    assert [(t["state"], t["epochs"]) for t in before["trials"]] == [
        ("completed", 3),
        ("stopped", 1),
        ("diverged", 1),
    ]
    assert before["best"]["value"] == pytest.approx(0.84)
    assert trocar.report("toy", home=lab.home).exists()

    lab.define(params=STORED_PARAMS, data={}, search={"early_stopping": True}, trials=3)
    options = [{"name": "d", "x": 0}, *STORED_PARAMS["variant"]["grid"]]
    wider = [f"params.variant.grid={json.dumps(options)}", "budget.trials=4"]
    after = lab.sweep(*wider, "confirm={finalists: 2, seeds: 2}")
    assert [trial["choices"]["variant"] for trial in after["trials"][:4]] == list("abcd")
    carried_on = lab.record().trials[1]
    assert carried_on.epochs == 3
    assert after["trials"][0]["value"] == before["trials"][0]["value"]
    # Its first epoch came from the stored checkpoint, and was not trained again.
    stored_manifest = json.loads((stored / "trials/0001/epoch-0001/checkpoint.json").read_text())
    (latest,) = (lab.home / "sweeps/toy/trials/0001").glob("epoch-*/checkpoint.json")
    assert json.loads(latest.read_text())["history"][0] == stored_manifest["history"][0]
    lab.assert_mirrored()


def test_a_moved_or_copied_home_carries_on(lab, shared_ray):
    """The user's code moves too, as it does on another machine."""
    code = shutil.copy(REPOSITORY / "tests/toy.py", lab.folder / "moving_toy.py")
    lab.define(pipeline="moving_toy:Toy", code=[])
    before, trained = lab.sweep(), trocar.train(lab.file, ["params.x=2"], home=lab.home)
    original, epochs = lab.home, len(lab.trained())
    lab.home = shutil.copytree(original, lab.folder / "elsewhere/home")
    shutil.rmtree(original)
    lab.file = Path(shutil.move(lab.file, lab.home.parent))
    shutil.move(code, lab.home.parent)
    del sys.modules["moving_toy"]
    importlib.invalidate_caches()

    assert lab.sweep() == before
    assert trocar.train(lab.file, ["params.x=2"], home=lab.home)["history"] == trained["history"]
    assert len(lab.trained()) == epochs
    assert len(lab.sweep("budget.trials=9")["trials"]) == 9
    assert not lab.repeats()
    assert trocar.clean("toy", home=lab.home)
    lab.assert_mirrored()
    assert not original.exists()
