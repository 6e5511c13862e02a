"""A sweep's use of the disk: estimating it, pruning, cleaning, deleting, and running out."""

import errno
import json
import re
import shutil

import pytest

import trocar
from tests.harness import fill, small_disk
from tests.launch.cli.test_cli import invoke
from tests.launch.storage.test_home import AWKWARD
from tests.launch.tracking.mirrored import Mirrored
from trocar import RunError
from trocar.analysis.retention import worth_keeping
from trocar.execution import coordinator, pruning
from trocar.storage.disk import size_of
from trocar.storage.home import Home

pytestmark = pytest.mark.usefixtures("shared_ray")

BALLAST = 100_000
HEAVY = {"x": {"uniform": [0, 1]}, "ballast": BALLAST}


@pytest.fixture(scope="module")
def swept(new_lab, shared_ray):
    """Twelve trials, of which none is pruned."""
    lab = new_lab()
    lab.define(trials=12, params=HEAVY, data={})
    lab.sweep()
    return lab


@pytest.fixture
def copy(lab, swept):
    lab.define(trials=12, params=HEAVY, data={})
    shutil.rmtree(lab.home)
    shutil.copytree(swept.home, lab.home)
    return lab


def in_mlflow(lab):
    """The trials whose checkpoint MLflow holds."""
    client, runs = lab.mlflow(), lab.runs()[1]
    state = "checkpoint/state"
    return {n for n, run in runs.items() if client.list_artifacts(run.info.run_id, state)}


def test_an_extension_retrains_a_pruned_trial_that_it_promotes(lab, monkeypatch, capsys):
    monkeypatch.setattr(pruning, "SPARE", 0)
    lab.define(trials=12, params={"x": {"uniform": [0, 0.5]}})
    lab.sweep()
    kept = worth_keeping(lab.record())
    assert {number for number, _ in lab.checkpoints()} == in_mlflow(lab) == kept
    assert not lab.repeats()

    capsys.readouterr()
    status = lab.sweep("confirm={finalists: 7, seeds: 2}")
    revived = [t for t in status["trials"][:12] if t["number"] not in kept and t["epochs"] == 3]
    assert lab.repeats() >= {(trial["params"]["x"], "rising", 1) for trial in revived} != set()
    output = capsys.readouterr().out
    assert output.count("is trained again from its start") == len(revived)
    assert "damaged" not in output
    assert in_mlflow(lab) == worth_keeping(lab.record())
    lab.assert_mirrored()


def test_clean_rebuilds_a_lost_mirror_and_keeps_what_it_links_to(copy):
    (copy.home / "mlflow.db").rename(copy.folder / "lost.db")
    shutil.rmtree(copy.home / "artifacts")
    kept, size = worth_keeping(copy.record()), size_of(copy.home / "sweeps")

    freed = trocar.clean("toy", home=copy.home)
    assert in_mlflow(copy) == kept
    assert {number for number, _ in copy.checkpoints()} == kept
    assert sum(freed.values()) // BALLAST == 12 - len(kept)
    left = size_of(copy.home / "sweeps", copy.home / "artifacts")
    assert left == pytest.approx(size - sum(freed.values()), abs=BALLAST / 2)


def test_clean_removes_what_mlflow_holds_a_separate_copy_of(copy):
    kept = worth_keeping(copy.record())
    shutil.rmtree(copy.home / "artifacts")
    with small_disk(copy.home / "artifacts", "20m"):
        freed = trocar.clean("toy", home=copy.home)
        assert in_mlflow(copy) == kept
    assert {number for number, _ in copy.checkpoints()} == {copy.status()["best"]["trial"]}
    assert sum(freed.values()) // BALLAST == 11


def test_clean_does_not_call_freed_what_it_could_not_remove(copy, monkeypatch):
    offered, remove = {}, shutil.rmtree
    trocar.clean("toy", home=copy.home, approve=offered.update)
    busy = next(iter(offered))

    def refuse_one(path, **options):
        if not (str(path).startswith(str(busy.parent)) and str(path).endswith(busy.name)):
            remove(path, **options)
        elif not options.get("ignore_errors"):
            raise OSError(errno.EBUSY, "Device or resource busy")

    with monkeypatch.context() as patch:
        patch.setattr("shutil.rmtree", refuse_one)
        with pytest.raises(RunError, match="1 checkpoint could not be removed"):
            trocar.clean("toy", home=copy.home)
    assert list(trocar.clean("toy", home=copy.home).values()) == [offered[busy]]


def test_delete_on_a_full_disk_says_what_it_has_removed(lab):
    database = (lab.home / "mlflow.db").read_bytes()
    with small_disk(lab.home, "10m"):
        (lab.home / "mlflow.db").write_bytes(database)
        sweep = Mirrored(lab.home)
        # All that it takes is one checkpoint, to which MLflow's copy is linked.
        sweep.add(0.5, size=3_000_000)
        sweep.sync()
        database = sweep.home.database.rename(lab.home / "aside.db")
        sweep.home.database.write_text("not a database" * 100)
        fill(lab.home)
        with pytest.raises(RunError, match=r"checkpoints of toy were removed first.*is damaged"):
            trocar.delete("toy", home=lab.home)
        assert shutil.disk_usage(lab.home).free >= 3_000_000

        database.replace(sweep.home.database)
        assert trocar.delete("toy", home=lab.home)
        assert sweep.client.get_experiment_by_name("toy") is None


def test_clean_keeps_what_it_cannot_find_in_mlflow(copy, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy.folder}/another.db")
    trocar.clean("toy", home=copy.home)
    assert {number for number, _ in copy.checkpoints()} == worth_keeping(copy.record())


def test_clean_frees_an_unfinished_sweep_on_a_full_disk(lab, monkeypatch):
    def stop_at_trial_18(self, assign=coordinator.Coordinator.next_leg):
        if len(lab.record().trials) >= 18:
            raise RunError("stopped")
        return assign(self)

    lab.define(trials=24, params=HEAVY)
    database = (lab.home / "mlflow.db").read_bytes()
    with small_disk(lab.home, "20m"):
        (lab.home / "mlflow.db").write_bytes(database)
        with monkeypatch.context() as patch, pytest.raises(RunError, match="stopped"):  # noqa: PT012
            patch.setattr(coordinator.Coordinator, "next_leg", stop_at_trial_18)
            lab.sweep()
        (lab.home / "sweeps/toy/driver.txt").unlink()
        trained, filler = lab.checkpoints(), fill(lab.home)
        for words in (["sweep", lab.file], ["train", lab.file], ["check", lab.file]):
            last_line = invoke(*words, "--home", lab.home, code=1).splitlines()[-1]
            assert f"The disk that holds {lab.home} is full" in last_line
        for command in ("report", "sync"):
            (line,) = invoke(command, "toy", "--home", lab.home, code=1).splitlines()
            assert "is full" in line
        assert "not running" in invoke("status", "toy", "--home", lab.home)
        assert "paused" in invoke("list", "--home", lab.home)

        freed = sum(trocar.clean("toy", home=lab.home).values())
        assert shutil.disk_usage(lab.home).free >= freed > 5 * BALLAST
        filler.unlink()
        begun, trials = len(lab.trained()), lab.sweep()["trials"]
        done = {(trials[n]["params"]["x"], e + 1) for n, last in trained for e in range(last)}
        assert not done & {(line["x"], line["epoch"]) for line in lab.trained()[begun:]}
        lab.assert_mirrored()

        fill(lab.home)
        assert trocar.delete("toy", home=lab.home)


def test_a_worker_that_dies_of_a_full_disk_is_not_blamed(lab):
    lab.define(1, pipeline="awkward:Mapping", code=AWKWARD, params={"ballast": 2_000_000})
    with small_disk(lab.home / "cache", "1m"), pytest.raises(RunError, match="is full"):
        lab.sweep()
    assert [trial["state"] for trial in lab.status()["trials"]] == ["paused"]


def test_a_disk_too_small_for_mlflow_gives_one_line(lab):
    with small_disk(lab.home, "200k"):
        (line,) = invoke("rollback", "any", "--home", lab.home, code=1).splitlines()
    assert f"The disk that holds {lab.home} is full" in line


def test_check_estimates_the_disk(copy, capsys):
    def estimate(*overrides):
        trocar.check(
            copy.file, ["budget.trials=200", "budget.epochs=50", *overrides], home=copy.home
        )
        return capsys.readouterr().out

    assert "108 checkpoints at the peak and 36 at the end" in estimate("name=new")
    # The digits of its timings make a checkpoint a few bytes more or less than 100.5 kB.
    measured = r"10\.[89] MB at the peak and 3\.6 MB at the end, in checkpoints of 10[01] kB"
    assert re.search(measured, estimate())
    copy.define(pipeline="awkward:Sized", code=AWKWARD, params=HEAVY | {"ballast": 10**13})
    output = estimate()
    assert "checkpoints of 10.0 TB, and up to 1.2 GB of cache" in output
    assert "may not fit" in output
    assert not copy.trained()


def test_list_and_delete(copy):
    home = ["--home", copy.home]
    (copy.home / "sweeps/broken").mkdir()
    (copy.home / "sweeps/broken/record.jsonl").write_text("not\njson\n")
    broken, toy = json.loads(invoke("list", "--json", *home))["sweeps"]
    assert broken["state"] == "unreadable"
    assert (toy["state"], toy["trials"]) == ("finished", 12)
    assert toy["best"]["value"] == copy.status()["best"]["value"]
    assert toy["size"] > 12 * BALLAST
    assert f"{toy['best']['value']:.4f}" in invoke("list", *home)

    assert "Add --yes" in invoke("delete", "toy", *home)
    with Home.at(copy.home).sweep("toy").driving():
        assert "already running" in invoke("delete", "toy", "--yes", *home, code=2)
    assert "no sweep '..'" in invoke("delete", "..", "--yes", *home, code=2)
    assert len(copy.checkpoints()) == 12
    for name in ("toy", "broken"):
        invoke("delete", name, "--yes", *home)
    assert not list(copy.home.glob("sweeps/*"))
    assert size_of(copy.home / "artifacts") == 0

    assert len(copy.sweep("budget.trials=1")["trials"]) == 1
    copy.assert_mirrored()


def test_a_worker_keeps_freed_memory(lab):
    lab.define(1, 1, pipeline="awkward:Allocating", code=AWKWARD, objective="val/cost")
    assert lab.sweep()["best"]["value"] < 20
