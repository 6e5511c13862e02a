"""Registered models outlive their sweeps."""

import json
import shutil

import pytest
from mlflow import MlflowClient

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from trocar.tracking.inventory import list_models
from trocar.tracking.mirror.thread import catch_up
from trocar.tracking.models.registry import Registry
from trocar_trainables.environment import environment


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {answer: constant_model(folder, answer) for answer in "abc"}


@pytest.fixture
def sweep(lab):
    made = Mirrored(lab.home, 0.5)
    made.sync()
    return made


def aliases(sweep):
    return {k: int(v) for k, v in sweep.client.get_registered_model("tool").aliases.items()}


def fetched(sweep, model, tmp_path):
    shutil.rmtree(tmp_path / "model", ignore_errors=True)
    folder = Registry(sweep.home).download(model, tmp_path / "model")
    return (folder / "constant.py").read_text().split("'")[1]


def test_a_model_outlives_its_sweep(sweep, models, tmp_path):
    version = sweep.promote(models["a"])
    assert version.run_id == sweep.run_id(0)
    sweep.delete_experiment()
    sweep.collect_garbage()

    assert sweep.client.get_experiment_by_name("toy") is None
    assert sweep.answer() == sweep.answer(version.source) == "a"
    assert fetched(sweep, "tool", tmp_path) == "a"
    logged = sweep.client.get_logged_model(version.source.removeprefix("models:/"))
    assert (logged.params, [(m.key, m.value) for m in logged.metrics]) == (
        {"x": "0.5"},
        [("val/score", 0.5)],
    )
    (registered,) = json.loads(logged.tags["mlflow.modelVersions"])
    assert (registered["name"], int(registered["version"])) == ("tool", 1)
    assert sweep.promote(models["b"]).number == 2
    assert trocar.rollback("tool", home=sweep.root) == 1


@pytest.mark.parametrize("deleted_first", [False, True])
def test_versions_of_the_first_release_are_copied(sweep, models, tmp_path, deleted_first):
    first = sweep.promote_as_first_release(models["a"], "ward")
    sweep.promote_as_first_release(models["b"], "champion", replaced="1")
    sweep.promote_as_first_release(models["c"], "challenger")
    if deleted_first:
        sweep.delete_experiment()
        Registry(sweep.home)
    else:
        assert len(sweep.sync()) == 3
        sweep.delete_experiment()
    sweep.collect_garbage()
    registry = Registry(sweep.home)

    assert aliases(sweep) == {"ward": 4, "champion": 5, "challenger": 6}
    assert len(sweep.client.search_model_versions()) == 6
    champion = registry.champion("tool")
    assert (champion.card, champion.tags["trocar.origin"]) == ("The card", "b")
    assert (sweep.answer(), sweep.answer("models:/tool/1")) == ("b", "a")
    assert [v.number for v in registry.versions_tagged("tool", "trocar.origin", "a")] == [4]
    original = sweep.home.artifacts / "models" / first.source.removeprefix("models:/")
    assert (original / "artifacts/MLmodel").stat().st_nlink == 2
    shutil.rmtree(original)
    assert fetched(sweep, "models:/tool/1", tmp_path) == "a"
    assert fetched(sweep, first.source, tmp_path) == "a"
    assert trocar.rollback("tool", home=sweep.root) == 4
    assert sweep.answer() == "a"


@pytest.mark.parametrize("step", ["create_model_version", "set_registered_model_alias"])
def test_an_interrupted_copy_is_finished(sweep, models, monkeypatch, step):
    sweep.promote_as_first_release(models["a"], "champion")

    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            Registry(sweep.home)
    assert sweep.answer() == "a"
    Registry(sweep.home)
    assert aliases(sweep) == {"champion": 2}
    assert len(sweep.client.search_model_versions()) == 2


def test_a_version_is_copied_once_however_late_it_was_registered(sweep, models):
    Registry(sweep.home)
    sweep.promote_as_first_release(models["a"], "champion")
    assert len(sweep.sync()) == 1
    assert sweep.sync() == []
    assert aliases(sweep) == {"champion": 2}


def test_delete_spares_a_version_whose_copy_has_failed(sweep, models):
    sweep.promote_as_first_release(models["a"], "champion")
    # The copy has nowhere to put its files.
    blocked = sweep.root / "a file"
    blocked.touch()
    sweep.client.create_experiment("trocar/registered models", blocked.as_uri())
    (warning,) = sweep.sync()
    assert "Version 1 of tool still depends on its sweep's experiment" in warning
    with pytest.raises(trocar.RunError, match="version 1 of tool keeps its files among"):
        sweep.delete()
    assert sweep.answer() == "a"


def test_a_champion_that_is_gone_says_so_and_can_be_replaced(sweep, models, tmp_path):
    version = sweep.promote_as_first_release(models["a"], "champion")
    sweep.delete_experiment()
    shutil.rmtree(sweep.home.artifacts / "models")
    for model in ("tool", version.source):
        with pytest.raises(trocar.InputError, match="files of version 1 of tool are gone"):
            fetched(sweep, model, tmp_path)
    assert Registry(sweep.home).versions_tagged("tool", "trocar.origin", "a") == []

    sweep.promote(models["b"])
    with pytest.raises(trocar.InputError, match="files of version 1 of tool are gone"):
        trocar.rollback("tool", home=sweep.root)
    assert sweep.answer() == "b"


def test_removing_a_sweep_keeps_its_models(sweep, models):
    old = sweep.promote_as_first_release(models["a"], "champion", name="old")
    other = Mirrored(sweep.root, 0.5, name="other")
    sweep.delete()
    other.sync()
    other.promote(models["b"])
    other.delete()
    sweep.collect_garbage()

    assert [path.name for path in sweep.home.artifacts.iterdir()] == ["models"]
    assert sweep.client.get_experiment_by_name("other") is None
    assert (sweep.answer("models:/old@champion"), sweep.answer(old.source)) == ("a", "a")
    assert sweep.answer() == "b"
    first, second = list_models(sweep.home)
    assert (first.name, first.champion, first.sweep) == ("old", 2, "toy")
    assert first.size == sum(file.stat().st_size for file in models["a"].glob("*.*")) + (
        (models["a"] / "MLmodel").stat().st_size
    )
    assert (second.name, second.champion, second.scores) == ("tool", 1, {"val/score": 0.5})


def test_delete_finds_the_files_in_every_mlflow_that_a_sweep_was_sent_to(lab):
    others = [f"sqlite:///{shutil.copy(lab.home / 'mlflow.db', lab.folder / n)}" for n in "ab"]
    sweep = Mirrored(lab.home, 0.5)
    sweep.sync()
    for uri in others:
        with environment({"MLFLOW_TRACKING_URI": uri}):
            catch_up(sweep.record, sweep.folder)
    with environment({"MLFLOW_TRACKING_URI": others[1]}):
        with pytest.raises(trocar.RunError, match=f"pictures are still in {others[0]}. Run"):
            sweep.delete()
        assert sweep.folder.exists()
    with environment({"MLFLOW_TRACKING_URI": others[0]}):
        sweep.delete()
    assert not list(sweep.root.rglob("*.png"))


def test_delete_removes_the_files_of_a_lost_database(sweep):
    sweep.home.database.unlink()
    sweep.delete()
    assert not list(sweep.root.rglob("*.png"))


def test_delete_spares_a_model_of_which_only_a_copy_is_left(sweep, models):
    sweep.promote(models["a"])
    with sweep.server.as_default():
        sweep.client.copy_model_version("models:/tool/1", "copy")
    sweep.client.delete_registered_model("tool")
    sweep.delete()
    assert sweep.answer("models:/copy/1") == "a"


def test_delete_spares_a_model_that_was_registered_from_a_runs_files(sweep):
    sweep.client.create_registered_model("by hand")
    sweep.client.create_model_version("by hand", f"{sweep.run(0).info.artifact_uri}/checkpoint")
    with pytest.raises(trocar.RunError, match="version 1 of by hand keeps its files among"):
        sweep.delete()
    assert "state/weights" in sweep.files(0)


@pytest.mark.parametrize("is_attached_to_first", [False, True])
def test_delete_finds_a_comparison_whose_title_does_not_name_the_sweep(lab, is_attached_to_first):
    first, second, third = (Mirrored(lab.home, 0.5, name=letter * 45) for letter in "abc")
    elsewhere = f"sqlite:///{shutil.copy(lab.home / 'mlflow.db', lab.folder / 'elsewhere.db')}"
    # A report is not attached to a sweep that went to another MLflow.
    with environment({"MLFLOW_TRACKING_URI": elsewhere}):
        for sweep in (second,) if is_attached_to_first else (first, second):
            sweep.sync()
    shown = trocar.report(first.name, second.name, home=lab.home).parent
    kept = trocar.report(first.name, third.name, home=lab.home).parent
    assert second.name not in shown.name
    assert len(list(lab.home.rglob(shown.name))) == 1 + is_attached_to_first

    with environment({"MLFLOW_TRACKING_URI": elsewhere}):
        second.delete()
    assert not list(lab.home.rglob(shown.name))
    assert len(list(lab.home.rglob(kept.name))) == 2 + is_attached_to_first
