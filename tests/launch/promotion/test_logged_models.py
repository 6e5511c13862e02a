"""Promoting the models that scripts log."""

import mlflow.pyfunc
import mlflow.sklearn
import pytest

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from trocar import InputError
from trocar.promotion import promoter
from trocar.promotion.candidate import Candidate
from trocar.storage.home import Home
from trocar.tracking.models.registry import Registry

SCRIPT = """
import pathlib, mlflow.sklearn
from sklearn.dummy import DummyRegressor

def log(name, answer, **options):
    model = DummyRegressor().fit([[0]], [answer])
    mlflow.sklearn.log_model(model, name=name, pip_requirements=[], **options)

def train(epochs, x):
    for epoch, score in enumerate((1, 3, 2), 1):
        log("model", 10 * x + epoch, registered_model_name="theirs")
        if x == 2 and epoch > 1:
            log("teacher", epoch)
        yield {"score": score - x}
"""


@pytest.fixture(scope="module")
def lab(new_lab):
    """Both trials log a model for each epoch. The worse one also logs two teachers."""
    lab = new_lab()
    (lab.folder / "fitting.py").write_text(SCRIPT)
    keys = {"pipeline": "fitting:train", "data": {}, "metrics": {"score": "max"}}
    lab.define(2, 3, {"x": {"grid": [1, 2]}}, **keys)
    lab.printed = lab.run("sweep", lab.file)
    (lab.folder / "fitting.py").unlink()
    return lab


def answer(lab, uri, flavour=mlflow.pyfunc):
    with Registry(Home.at(lab.home)).server.as_default():
        return flavour.load_model(uri).predict([[0]])[0]


def version(lab, name, alias="champion"):
    return Registry(Home.at(lab.home)).alias(name, alias)


def test_a_logged_model_is_in_its_trials_run(lab):
    assert "trocar promote toy" in lab.printed
    assert answer(lab, f"runs:/{lab.runs()[1][0].info.run_id}/model") == 13


def test_what_the_input_does_not_settle_is_asked(lab):
    for name in (None, "other"):
        with pytest.raises(InputError, match=r"model, teacher\. Choose one with --logged-model"):
            trocar.promote("toy", "asked", trial=1, logged_model=name, home=lab.home)
    with pytest.raises(InputError, match="not for a command or a function"):
        trocar.promote("toy", "asked", ensemble=True, home=lab.home)
    with pytest.raises(InputError, match="only for a command or a function"):
        Candidate(lab.home, Mirrored(lab.home, name="class").record, []).with_logged("model")


def test_a_champion_of_another_kind_stays(lab, monkeypatch):
    monkeypatch.setattr(promoter, "check_loading", lambda model: None)
    Mirrored(lab.home, 0.5, name="other").promote(constant_model(lab.folder, "theirs"), "mixed")
    assert not trocar.promote("toy", "mixed", home=lab.home).is_champion
    assert version(lab, "mixed").number == 1


def test_from_a_first_champion_to_a_rollback_after_the_sweep_is_gone(lab, monkeypatch, caplog):
    def promote(**options):
        done = trocar.promote("toy", "fit", home=lab.home, **options)
        return done.version, done.is_champion

    with caplog.at_level("INFO", "trocar"):
        assert promote() == (1, True)
    assert "nothing to compare" in caplog.text
    assert "does not load" not in caplog.text
    monkeypatch.setattr(promoter, "check_loading", lambda model: None)
    assert promote() == (1, True)
    assert answer(lab, "models:/fit@champion") == 12
    assert "this is number 2" in version(lab, "fit").card

    teacher = {"trial": 1, "logged_model": "teacher"}
    assert promote(**teacher) == (2, False)
    assert "no test score" in (card := version(lab, "fit", "challenger").card)
    assert "the last of 2 of its name, and is not known to be" in card
    assert promote(**teacher, force=True) == (2, True)
    for use in (
        lambda: trocar.predict("fit", lab.file, lab.folder / "out", home=lab.home),
        lambda: trocar.export("fit", lab.folder / "out", home=lab.home),
        lambda: trocar.evaluate("fit", lab.folder, home=lab.home),
    ):
        with pytest.raises(InputError, match=r"logged by a script.*load_model"):
            use()

    assert trocar.delete("toy", home=lab.home)
    assert answer(lab, "models:/fit@champion") == 3
    assert trocar.rollback("fit", home=lab.home) == 1
    assert answer(lab, "models:/fit@champion", mlflow.sklearn) == 12
    files = list((lab.home / "artifacts").rglob("MLmodel"))
    assert len(files) == 4
    assert sum(str(lab.folder) in file.read_text() for file in files) == 1  # The other kind's.
