"""The registry's rules, on the example pipeline, which is quick to export."""

import re
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest

import trocar
from tests.launch.cli.test_cli import invoke
from tests.programs import REPOSITORY
from trocar import InputError, RunError
from trocar.analysis.retention import worth_keeping
from trocar.promotion import promoter
from trocar.storage.home import Home
from trocar.tracking.models.folder import hash_export
from trocar.tracking.models.packaging import check_loading
from trocar.tracking.models.registry import Registry

EXAMPLE = REPOSITORY / "examples/phase"


@pytest.fixture(scope="module", autouse=True)
def _load_each_predictor_once():
    """The load check takes seconds, so it runs only until each `predictor.py` has passed it."""
    passed = set()

    def check(model):
        if (code := hash_export(model, "predictor.py")) not in passed:
            check_loading(model)
            passed.add(code)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(promoter, "check_loading", check)
        yield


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


def test_a_cross_validated_winner_is_refitted_on_all_its_videos(swept):
    home, space = swept.home, EXAMPLE / "space.yaml"
    with pytest.raises(InputError, match="--refit needs folds"):
        trocar.promote("phase", "refit", refit=True, home=home)
    overrides = ["name=folds", "budget={trials: 1, epochs: 2}", "confirm={folds: 2}"]
    (finalist,) = trocar.sweep(space, overrides, home=home)["finalists"]
    assert [len(fold["videos"]) for fold in finalist["folds"]] == [7, 7]
    trocar.promote("poor", "refit", home=home)
    assert "over 4 test videos" in trocar.promote("folds", "refit", refit=True, home=home).reason
    assert trocar.promote("folds", "refit", refit=True, home=home).version == 2
    assert "the mean over 2 folds" in versions(swept, "refit")[2].description
    scores = trocar.evaluate("refit", space, against="models:/refit/1", home=home)
    assert list(scores.splits) == ["test"]
    assert scores.splits["test"]["against"]["test/accuracy"]["interval"][0] > 0


def test_gate_force_and_rollback(swept):
    home = swept.home
    assert trocar.promote("phase", "m", home=home).is_champion
    assert trocar.promote("phase", "m", home=home).version == 1
    with pytest.raises(InputError, match="replaced no champion"):
        trocar.rollback("m", home=home)

    assert "Not shown to be better" in invoke(
        "promote", "poor", "--name", "m", "--home", home, code=3
    )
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
    logged = swept.mlflow().get_logged_model(first.source.removeprefix("models:/"))
    assert {metric.key for metric in logged.metrics} == {"val/accuracy", "test/accuracy"}
    assert set(logged.params) == {"learning_rate", "weight_decay"}


def test_an_interrupted_promotion_changes_nothing_and_can_be_finished(swept, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    trocar.promote("poor", "n", home=swept.home)
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "replace_champion", interrupt)
        with pytest.raises(KeyboardInterrupt):
            trocar.promote("phase", "n", home=swept.home)
    assert aliases(swept, "n") == {"champion": 1}

    promotion = trocar.promote("phase", "n", home=swept.home)
    assert (promotion.version, promotion.is_champion) == (2, True)
    assert promotion.reason.startswith("Better")


class Copy:
    """A copy of the example under a module name of its own, to edit."""

    def __init__(self, lab, folder, name, *edits):
        self.lab, self.folder, self.name = lab, folder / name, name
        shutil.copytree(EXAMPLE, self.folder, ignore=shutil.ignore_patterns("__pycache__"))
        self.file = (self.folder / "phase.py").rename(self.folder / f"{name}.py")
        for edit in edits:
            self.edit(*edit)

    def edit(self, old, new, file=None):
        file = self.folder / file if file else self.file
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        sys.modules.pop(self.name, None)

    def sweep(self, *overrides, **options):
        words = [f"name={self.name}", f"pipeline={self.name}:Phase", "confirm=null"]
        words += ["budget={trials: 1, epochs: 3}", *overrides]
        return trocar.sweep(self.folder / "space.yaml", words, home=self.lab.home, **options)

    def promote(self, model, sweep=None, **options):
        return trocar.promote(sweep or self.name, model, home=self.lab.home, **options)


@pytest.fixture(scope="module")
def copy(swept, tmp_path_factory):
    """One copy with a good sweep and a poor one. A test must undo its edits."""
    made = Copy(swept, tmp_path_factory.mktemp("patients"), "copied")
    made.sweep()
    made.sweep("name=copied-poor", "params={learning_rate: 1e-9}")
    return made


@contextmanager
def edited(copy, old, new, file=None):
    copy.edit(old, new, file)
    try:
        yield
    finally:
        copy.edit(new, old, file)


def test_a_model_that_differs_from_its_checkpoint_is_not_registered(swept, copy):
    doubled = edited(copy, "tools @ self", "2 * tools @ self", "predictor.py")
    with doubled, pytest.raises(RunError, match="outputs differ"):
        copy.promote("skewed")
    assert not versions(swept, "skewed")


def test_an_export_must_score_what_was_recorded(swept, copy):
    copy.promote("broken", "copied-poor")
    load = 'np.load(directory / "weights.npy")'
    with edited(copy, load, f"{load}[:, ::-1]"):
        for name in ("broken", "broken first"):
            with pytest.raises(RunError, match=r"recorded at val/accuracy 0\.8.*scores 0\.[0-4]"):
                copy.promote(name, force=True)
    assert (list(versions(swept, "broken")), versions(swept, "broken first")) == ([1], {})

    assert copy.promote("broken").is_champion
    scores = trocar.evaluate(
        "broken", copy.folder / "space.yaml", ["pipeline=copied:Phase"], home=swept.home
    )
    assert scores["val/accuracy"] == swept.status("copied")["best"]["value"]


def test_a_stored_version_that_has_gone_bad_does_not_become_the_champion(swept, copy):
    copy.promote("altered", "copied-poor")
    assert not copy.promote("altered", confidence=1 - 1e-12).is_champion
    model_id = versions(swept, "altered")[2].source.removeprefix("models:/")
    (weights,) = swept.home.glob(f"**/{model_id}/**/weights.npy")
    np.save(weights, np.load(weights)[:, ::-1])

    promotion = copy.promote("altered")
    assert (promotion.version, promotion.is_champion) == (3, True)


def test_a_version_is_its_content(swept, copy):
    dated = '(directory / "date").write_text(str(__import__("time").time()))'
    with edited(copy, "self.save(directory)", f"self.save(directory); {dated}"):
        assert [copy.promote("dated").version for _ in range(2)] == [1, 1]
    with edited(copy, '{"phase": self', '{"step": 1, "phase": self', "predictor.py"):
        assert copy.promote("dated").version == 2


def test_challengers_are_counted_once_each(swept):
    trocar.promote("phase", "counted", home=swept.home)
    attempts = [("poor", None), ("phase", 0), ("phase", 0)]
    reasons = [trocar.promote(s, "counted", trial=n, home=swept.home).reason for s, n in attempts]
    assert [re.search(r"met (\d) challenger", reason)[1] for reason in reasons] == ["1", "2", "2"]
    assert all("test/accuracy" in reason for reason in reasons)
    assert "with 95% confidence" in reasons[0]
    assert "with 98.23% confidence" in reasons[1]
    assert "has met 2 challengers" in versions(swept, "counted")[3].description


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("range(14, 18)", "range(14, 16)", "it takes 3 test videos"),
        ("range(14, 18)", "range(6, 10)", "trained or validated on 4 test videos"),
        (
            "predictor, right =",
            'if split == "test": return None\n        predictor, right =',
            "no test videos",
        ),
    ],
)
def test_without_three_untouched_test_videos_there_is_only_a_challenger(copy, old, new, message):
    name = message[:20].strip()
    with edited(copy, old, new):
        assert copy.promote(name, "copied-poor").is_champion
        refused = copy.promote(name)
        assert not refused.is_champion
        assert message in refused.reason
        assert copy.promote(name, force=True).is_champion


def test_videos_that_chose_the_champion_are_left_out(swept, copy, capsys):
    copy.promote("moved on", "copied-poor")
    splits = '"val": range(8, 14), "test": range(14, 18)'
    with edited(copy, splits, '"val": range(20, 26), "test": range(12, 18)'):
        copy.sweep("name=copied-later")
        promotion = copy.promote("moved on", "copied-later")
    assert promotion.is_champion
    assert "over 4 test videos" in promotion.reason
    assert "champion was validated on test videos: 12, 13." in capsys.readouterr().out


def test_classes_that_are_never_found_and_accepted_changes_are_named(swept, tmp_path):
    scores = '{"closure": 0.0, "dissection": 0.2 * (split == "val"), "preparation": 0.9}'
    blind = Copy(swept, tmp_path, "blind", ("without_video})", f"without_video}}, {scores})"))
    blind.sweep()
    blind.edit("range(14, 18)", "range(14, 10 + 8)")
    blind.sweep(accept_changes=True)
    missed = "never finds these classes: closure."
    assert missed in invoke("promote", "blind", "--name", "blind", "--home", swept.home)
    assert missed in versions(swept, "blind")[1].description
    assert "Exported after a change to blind.py" in versions(swept, "blind")[1].description


def test_a_model_holds_no_path_and_runs_without_its_code_folder(swept, tmp_path, monkeypatch):
    moved = Copy(
        swept,
        tmp_path,
        "moved",
        ("    weight_decay: f", "    start: Path | None = None\n    weight_decay: f"),
    )
    moved.sweep("params.start=" + str(moved.folder / "space.yaml"))
    (tmp_path / "uv.lock").write_text("version = 1")
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 'private'")
    monkeypatch.chdir(tmp_path)
    moved.promote("moved")
    model = Registry(Home.at(swept.home)).download("moved", tmp_path / "model")
    files = [file for file in model.rglob("*") if file.is_file()]
    assert not {"uv.lock", "pyproject.toml"} & {file.name for file in files}
    assert "model_card.md" in {file.name for file in files}
    for file in files:
        for folder in (tempfile.gettempdir(), REPOSITORY):
            assert f"{folder}/".encode() not in file.read_bytes(), file

    shutil.rmtree(moved.folder)
    (tmp_path / "tools.csv").write_text("grasper,hook,clipper,bag\n0,0,0,1\n")
    swept.run("predict", "moved", tmp_path / "tools.csv", "--out", tmp_path / "out")
    assert (tmp_path / "out/phases.txt").read_text() == "closure\n"


def test_a_pruned_trial_is_trained_again_and_its_model_outlives_its_sweep(swept, tmp_path):
    kept = worth_keeping(swept.record("phase"))
    pruned = next(t for t in swept.status("phase")["trials"][1:] if t["number"] not in kept)
    shutil.rmtree(swept.home / f"sweeps/phase/trials/{pruned['number']:04d}")
    with pytest.raises(InputError, match="removed to save disk") as refusal:
        trocar.promote("phase", "a model", trial=pruned["number"], home=swept.home)
    command, name = re.search(
        r"`trocar (.*)` and promote the sweep (.*)\.", str(refusal.value)
    ).groups()
    invoke(*shlex.split(command))
    (other,) = swept.status(name)["trials"]
    assert swept.record(name).trials[0].history[0].metrics == (
        swept.record("phase").trials[pruned["number"]].history[0].metrics
    )
    trocar.promote(name, "a model", home=swept.home)
    trocar.delete(name, home=swept.home)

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


ORDINARY = """
class Phase:
    Params, metrics, __init__ = Whole.Params, Whole.metrics, Whole.__init__
    step, save, load = Whole.step, Whole.save, Whole.load
    Data = dict
    illustrate = class_metrics = property(lambda self: 1 / 0)

    def inspect(self, batch): 1 / 0
    def evaluate(self): 1 / 0
    def export(self): 1 / 0
    def predict(self, frames, boxes): 1 / 0
"""


def test_a_class_whose_own_members_share_trocars_names_is_only_swept(swept, tmp_path, capsys):
    plain = Copy(swept, tmp_path, "plain", ("class Phase:", "class Whole:"))
    plain.file.write_text(plain.file.read_text() + ORDINARY)
    words = ["check", plain.folder / "space.yaml", "pipeline=plain:Phase", "--home", swept.home]
    assert "Pipeline: plain:Phase can sweep.\n" in invoke(*words)
    assert '"abilities":["sweep"]' in "".join(invoke(*words, "--json").split())

    assert plain.sweep()["best"]["value"] > 0.5
    assert "trocar promote" not in capsys.readouterr().out
    assert "val/accuracy" in invoke("status", "plain", "--home", swept.home)
    assert "val/accuracy" in trocar.report("plain", home=swept.home).read_text()
    with pytest.raises(InputError, match=r"no export or evaluate.*`export\(self, directory\)`"):
        plain.promote("plain")


@pytest.mark.parametrize("declared", [False, True])
def test_a_pipeline_says_whether_its_code_and_its_classes_order_count(copy, declared):
    name, anchor = f"declared {declared}", "    Params = PhaseParams"
    facts = f"    classes_by_name = identified_by_probe = {declared}\n"
    with edited(copy, anchor, facts + anchor):
        copy.promote(name, "copied-poor")
        with edited(copy, "Travels inside", "Lies inside", "predictor.py"):
            assert (copy.promote(name, "copied-poor").version == 1) == declared
        with edited(copy, "classes=PHASES", "classes=PHASES[::-1]"):
            assert ("in their order" in copy.promote(name).reason) != declared


def test_an_earlier_model_is_scored_although_its_sweeps_data_cannot_be_listed(swept, copy, capsys):
    copy.promote("format 2")
    model_id = versions(swept, "format 2")[1].source.removeprefix("models:/")
    (file,) = swept.home.glob(f"**/{model_id}/**/model.json")
    file.write_text(file.read_text().replace('"format":3', '"format":2'))
    anchor = "    Params = PhaseParams"
    lister = "    list_videos = staticmethod(lambda data, cache: data['videos'])\n"
    overrides = {"pipeline": "copied:Phase", "data": {"videos": []}}
    with edited(copy, anchor, lister + anchor):
        scores = trocar.evaluate("format 2", copy.folder / "space.yaml", overrides, home=swept.home)
    assert scores["val/accuracy"] == swept.status("copied")["best"]["value"]
    assert "the videos of the sweep copied cannot be listed" in str(capsys.readouterr())
