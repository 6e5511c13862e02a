"""A sweep's trials stay comparable when code, weights, defaults or libraries change."""

import importlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import trocar
from tests.programs import REPOSITORY
from trocar import InputError, RunError
from trocar.execution.input_files import InputFiles
from trocar.storage.home import Home
from trocar.store.defaults import FormerDefaults
from trocar.store.migrations.record import complete
from trocar_spaces import load_space
from trocar_trainables.stages import digest, keyed_by, stage
from trocar_trainables.user_code.sources import code_behind, hash_source

PIPELINE = """
from pathlib import Path
from pydantic import BaseModel, field_validator

class Params(BaseModel):
    x: float = 0.5
    percent: float = 50
    gain: float = 1.0
    weights: Path | None = None
    edits: str = ""

    @field_validator("percent")
    def as_fraction(cls, value):
        return value / 100

class Own:
    Params = Params
    metrics = {"val/score": "max"}

    def __init__(self, params, context):
        self.params = params

    def step(self):
        from PACKAGE.scale import SCALE
        if self.params.edits:
            Path(self.params.edits).write_text("SCALE = 100")
        return {"val/score": SCALE * self.params.gain * self.params.percent}

    def save(self, directory): ...
    def load(self, directory): ...
"""


@pytest.fixture
def own(lab):
    """The folder of a package that holds the lab's pipeline."""
    package = lab.folder / f"own_{lab.folder.name}"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "pipeline.py").write_text(PIPELINE.replace("PACKAGE", package.name))
    (package / "scale.py").write_text("SCALE = 1\n")
    (package / "notes.py").touch()
    (lab.folder / "start.pt").write_text("first")
    params = {"x": {"uniform": [0, 1]}, "percent": 80, "weights": "start.pt"}
    lab.define(1, 1, params, pipeline=f"{package.name}.pipeline:Own", data={}, code=[])
    return package


def forget_modules(package):
    """As a new process would. Python's cached bytecode can miss an edit within the second."""
    shutil.rmtree(package / "__pycache__", ignore_errors=True)
    for name in [name for name in sys.modules if name.startswith(package.name)]:
        del sys.modules[name]


def test_an_edit_is_refused_by_name_until_accepted_and_weights_may_move(lab, own, shared_ray):
    lab.sweep()
    for file, content in ((own / "scale.py", "SCALE = 100"), (lab.folder / "start.pt", "other")):
        before = file.read_text()
        file.write_text(content)
        with pytest.raises(InputError, match=rf"(?s){file} has changed.*--accept-changes"):
            lab.sweep("budget.trials=2")
        file.write_text(before)

    pipeline = own / "pipeline.py"
    pipeline.write_text(pipeline.read_text().replace("gain: float = 1.0", "gain: float = 3.0"))
    forget_modules(own)
    moved = (lab.folder / "start.pt").rename(own / "start.pt")
    overrides = [f"params.weights={moved}", "budget.trials=2"]
    status = trocar.sweep(lab.file, overrides, home=lab.home, accept_changes=True)
    assert [trial["value"] for trial in status["trials"]] == [0.8, 0.8]
    assert [trial["resolved_params"]["gain"] for trial in status["trials"]] == [1, 1]
    accepted = [[each["accepted"] for each in t["environments"]] for t in status["trials"]]
    assert accepted == [[[]], [[f"{own.name}/pipeline.py"]]]
    assert lab.sweep(*overrides)["state"] == "finished"
    record = lab.record()
    assert {record.recipe(t, lab.home).params["weights"] for t in record.trials} == {str(moved)}
    assert not record.header.space_changes


def test_a_change_that_is_accepted_after_the_sweep_has_finished_is_recorded(lab, own, shared_ray):
    lab.sweep()
    (own / "scale.py").write_text("SCALE = 2 - 1")
    trocar.sweep(lab.file, home=lab.home, accept_changes=True)
    status = lab.sweep()
    assert (status["state"], status["accepted_changes"]) == ("finished", [f"{own.name}/scale.py"])
    trials = lab.sweep("budget.trials=2")["trials"]
    accepted = [[each["accepted"] for each in trial["environments"]] for trial in trials]
    assert accepted == [[[]], [[f"{own.name}/scale.py"]]]


def test_an_edit_during_a_sweep_stops_it(lab, own, shared_ray):
    overrides = ["budget.trials=3", "resources.concurrency=1", f"params.edits={own}/scale.py"]
    with pytest.raises(RunError, match=r"scale\.py changed while the sweep ran"):
        lab.sweep(*overrides)
    assert [trial["value"] for trial in lab.status()["trials"] if trial["epochs"]] == [0.8]


def test_only_what_a_trial_reads_counts(lab, own):
    def hashes():
        return InputFiles(load_space(lab.file), lab.home).hashes

    before = hashes()
    modules = {f"{own.name}/{name}.py" for name in ("__init__", "pipeline", "scale")}
    assert set(before) == {*modules, str(lab.folder / "start.pt")}
    (own / "notes.py").write_text("unused = 1")
    (own / "scale.py").write_bytes(b"SCALE = 1\r\n")
    assert hashes() == before


@pytest.mark.parametrize("key", ["edits", "weights"])
def test_weights_count_as_text_or_in_a_folder(lab, own, key):
    (own / "model.safetensors").touch()
    named = own / "model.safetensors" if key == "edits" else own
    files = InputFiles(load_space(lab.file, [f"params.{key}={named}"]), lab.home)
    assert own / "model.safetensors" in files.paths.values()


def test_a_set_keeps_its_members_in_any_order():
    space = load_space("demo")
    then = space.resolve({})
    stored = [
        ({}, then | {"schedule": then["schedule"] | {"restarts": r}}) for r in ([1, 2], [2, 1])
    ]
    assert FormerDefaults(space, stored).restore({})["schedule"]["restarts"] == [1, 2]


def test_a_component_counts_too(tmp_path):
    files = InputFiles(load_space(REPOSITORY / "examples/dice/space.yaml"), tmp_path)
    assert list(files.paths) == ["my_losses.py"]


def test_train_starts_afresh_after_an_edit(lab, own):
    assert trocar.train(lab.file, home=lab.home)["value"] == 0.8
    (own / "scale.py").write_text("SCALE = 100")
    forget_modules(own)
    assert trocar.train(lab.file, home=lab.home)["value"] == 80


def test_a_stage_is_built_again_when_its_code_or_weights_change(lab, own):
    (own / "stages.py").write_text("from . import scale\ndef build(folder): ...")
    load_space(lab.file)
    build = __import__(f"{own.name}.stages", fromlist=["build"]).build
    weights = lab.folder / "start.pt"

    def folder():
        return stage(lab.home, "features", {"weights": str(weights)}, build)

    folders = [folder(), folder()]
    began = {name: hash_source(file) for name, file in code_behind(build).items()}
    (own / "scale.py").write_text("SCALE = 2")
    folders.append(folder())
    # A sweep keeps the stages that it began with, and one of format 1 has the plain key.
    with keyed_by(began):
        assert folder() == folders[0]
    with keyed_by({}):
        assert folder().name == digest({"weights": str(weights)})
    weights.write_text("other")
    folders.append(folder())
    assert folders[0] == folders[1]
    assert len(set(folders)) == 3


def test_a_later_run_keeps_the_earlier_versions(lab):
    shutil.copytree(REPOSITORY / "tests/stored/format-1", lab.home / "sweeps/toy")
    record = lab.record()
    first = record.header.environments[0]
    space = record.space.model_copy(update={"code": [str(REPOSITORY / "tests")]})
    record.begin_run(space, replace(first, versions={"torch": "9"}))
    complete(record, Home.at(lab.home).sweep("toy"))
    record.begin_leg(record.trials[1])

    record = lab.record()
    torch = [[each.versions["torch"] for each in record.environments(t)] for t in record.trials]
    assert torch == [["2.14.1"], ["2.14.1", "9"], ["2.14.1"]]
    assert record.trials[0].resolved == {"x": 0.5, "shape": "rising", "sleep": 0, "ballast": 0}
    assert (record.header.format, record.header.began_as) == (3, 1)


@pytest.mark.parametrize(
    ("given", "restored"),
    [
        ({}, {"learning_rate": 0.5}),
        ({"learning_rate": 1e-4}, {"learning_rate": 1e-4}),
        (
            {"loss": "ohem"},
            {"loss": {"name": "ohem", "threshold": 0.7, "min_kept": 0.3}, "learning_rate": 0.5},
        ),
        ({"loss": "cross_entropy"}, {"loss": "cross_entropy", "learning_rate": 0.5}),
    ],
)
def test_only_changed_defaults_that_are_left_out_are_put_back(given, restored):
    space = load_space("demo")
    then = json.loads(json.dumps(space.resolve({"loss": "ohem"})))
    then["learning_rate"], then["loss"]["min_kept"] = 0.5, 0.3
    assert FormerDefaults(space, [({"loss": "ohem"}, then)]).restore(given) == restored


# Never regenerate tests/stored: it is what a release wrote.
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
