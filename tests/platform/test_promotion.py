"""The registry's rules, on the example pipeline, which is quick to export."""

import shutil

import pytest

import trocar
from tests.programs import REPOSITORY
from trocar import InputError, RunError
from trocar.promotion.registry import Registry

EXAMPLE = REPOSITORY / "examples/phase"


@pytest.fixture(scope="module")
def swept(new_lab, shared_ray):
    lab = new_lab()
    trocar.sweep(EXAMPLE / "space.yaml", home=lab.home)
    poor = ["name=poor", "confirm=null", "params={learning_rate: 1e-9}", "budget.epochs=1"]
    trocar.sweep(EXAMPLE / "space.yaml", poor, home=lab.home)
    return lab


def aliases(lab, name):
    return {alias: int(v) for alias, v in lab.mlflow().get_registered_model(name).aliases.items()}


def versions(lab, name):
    return {int(v.version): v for v in lab.mlflow().search_model_versions(f"name = '{name}'")}


def test_gate_force_and_rollback(swept):
    home = swept.home
    assert trocar.promote("phase", "m", home=home).is_champion
    assert trocar.promote("phase", "m", home=home).version == 1
    with pytest.raises(InputError, match="replaced no champion"):
        trocar.rollback("m", home=home)

    assert "Not shown to be better" in swept.run("promote", "poor", "--name", "m", code=3)
    assert aliases(swept, "m") == {"champion": 1, "challenger": 2}
    assert versions(swept, "m")[2].tags["trocar.gate"] == "refused"

    assert trocar.promote("poor", "m", force=True, home=home).version == 2
    assert aliases(swept, "m") == {"champion": 2}
    assert versions(swept, "m")[2].tags["trocar.gate"] == "forced"
    assert "--force" in versions(swept, "m")[2].description

    assert trocar.rollback("m", home=home) == 1
    assert not trocar.promote("poor", "m", home=home).is_champion
    assert versions(swept, "m")[2].tags["trocar.gate"] == "forced"
    assert aliases(swept, "m") == {"champion": 1, "challenger": 2}
    assert sorted(versions(swept, "m")) == [1, 2]

    first = versions(swept, "m")[1]
    best = swept.status("phase")["best"]
    assert (first.tags["trocar.trial"], first.tags["trocar.confirmed"]) == (
        str(best["trial"]),
        "yes",
    )
    assert float(first.tags["val/accuracy"]) == pytest.approx(best["value"])
    low, high = map(float, first.tags["test/accuracy/interval"].split())
    assert low < float(first.tags["test/accuracy"]) < high
    for part in ("not a medical device", "sweep phase", "learning_rate", "Data fingerprint"):
        assert part in first.description


def test_an_interrupted_promotion_changes_nothing_and_can_be_finished(swept, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    trocar.promote("poor", "n", home=swept.home)
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "crown", interrupt)
        with pytest.raises(KeyboardInterrupt):
            trocar.promote("phase", "n", home=swept.home)
    assert aliases(swept, "n") == {"champion": 1}

    promotion = trocar.promote("phase", "n", home=swept.home)
    assert (promotion.version, promotion.is_champion) == (2, True)
    assert promotion.reason.startswith("Better")


def test_a_model_that_differs_from_its_checkpoint_is_not_registered(swept, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "phase.py").rename(tmp_path / "skewed.py")
    predictor = tmp_path / "predictor.py"
    predictor.write_text(predictor.read_text().replace("tools @ self", "2 * tools @ self"))
    overrides = ["name=skewed", "pipeline=skewed:Phase", "confirm=null", "budget.trials=1"]
    trocar.sweep(tmp_path / "space.yaml", overrides, home=swept.home)

    with pytest.raises(RunError, match="outputs differ"):
        trocar.promote("skewed", "skewed", home=swept.home)
    assert not versions(swept, "skewed")


def test_a_model_outlives_its_sweep(swept, tmp_path):
    overrides = ["name=brief", "confirm=null", "budget.trials=3"]
    status = trocar.sweep(EXAMPLE / "space.yaml", overrides, home=swept.home)
    other = next(trial for trial in status["trials"] if trial["number"] != status["best"]["trial"])
    trocar.clean("brief", home=swept.home)
    trocar.promote("brief", "a model", trial=other["number"], home=swept.home)
    shutil.rmtree(swept.home / "sweeps/brief")

    scores = trocar.evaluate("models:/a model/1", EXAMPLE / "space.yaml", home=swept.home)
    assert scores["val/accuracy"] == pytest.approx(other["value"])
    (tmp_path / "tools.csv").write_text("grasper,hook,clipper,bag\n0,0,0,1\n")
    (written,) = trocar.predict(
        "a model", tmp_path / "tools.csv", tmp_path / "out", home=swept.home
    )
    assert written.read_text().strip() in ("preparation", "dissection", "closure")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sweep": "phse", "name": "x"}, "did you mean 'phase'"),
        ({"sweep": "phase", "name": "a/b"}, "cannot name a model"),
        ({"sweep": "phase", "name": "x' or name like '%"}, "cannot name a model"),
        ({"sweep": "phase", "name": "x", "trial": 99}, "not 99"),
        ({"sweep": "phase", "name": "x", "ensemble": True}, "has no ensemble"),
    ],
)
def test_bad_requests(swept, arguments, message):
    with pytest.raises(InputError, match=message):
        trocar.promote(**arguments, home=swept.home)
