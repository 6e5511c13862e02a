"""What a released trocar stored must open, whole, in every later one. Never regenerate these."""

import json
import shutil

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
