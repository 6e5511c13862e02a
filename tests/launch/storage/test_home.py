"""Who can use a home, and where it may lie."""

import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import trocar
from tests.harness import Lab
from tests.launch.cli.test_cli import invoke
from tests.launch.tracking.mirrored import Mirrored
from tests.programs import REPOSITORY
from trocar import InputError
from trocar.promotion import promoter
from trocar.storage.home import Home

NOBODY, LAB_GROUP = 65534, 4242
AWKWARD = [str(REPOSITORY / "tests"), str(REPOSITORY / "tests/launch")]


@pytest.fixture
def open_folder():
    """A folder that every user can enter, which pytest's own are not."""
    if os.geteuid():
        pytest.skip("acting as another user needs root")
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
    os.umask(umask)


def as_nobody(*command, groups=()):
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": groups, "cwd": "/"}
    return subprocess.run(command, capture_output=True, text=True, **options)


@contextmanager
def as_member():
    """This process as a second member of the lab, since root's Python may be closed to others."""
    groups = os.getgroups()
    os.setgroups([LAB_GROUP])
    os.setegid(NOBODY)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


def test_another_user_can_read_no_frame_from_a_new_home(open_folder):
    home = open_folder / "missing/parents/home"
    trocar.train("demo", {"budget.epochs": 1}, home=home)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    frames = [*home.glob("cache/**/*.png"), *home.glob("cache/**/*.npy")]
    pictures = list(home.glob("trainings/**/pictures/*"))
    assert frames
    assert pictures
    assert not as_nobody("cat", *frames, *pictures).stdout
    assert as_nobody("ls", home.parent).stdout == "home\n"


@pytest.mark.parametrize("mode", [0o755, 0o750, 0o770, 0o2770])
def test_an_existing_folder_keeps_its_mode(tmp_path, mode):
    tmp_path.chmod(mode)
    Home.at(tmp_path).create()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == mode


def assert_open_to_the_lab(home):
    found = as_nobody("find", home, "!", "-readable", "-o", "!", "-writable", groups=[LAB_GROUP])
    assert (found.stdout, found.stderr) == ("", "")


@pytest.fixture
def groups_lab(open_folder, shared_ray):
    """The first member's umask shuts the group out, and the home has no setgid bit."""
    lab = Lab(open_folder)
    lab.home.mkdir()
    os.chown(lab.home, 0, LAB_GROUP)
    lab.home.chmod(0o770)
    os.umask(0o077)
    return lab


def test_a_second_member_can_work_in_a_groups_home(groups_lab):
    lab = groups_lab
    lab.define(trials=7, epochs=2, pipeline="awkward:Secretive", code=AWKWARD, data={})
    lab.file.chmod(0o644)
    lab.sweep()
    trained = trocar.train(lab.file, home=lab.home)
    trocar.report("toy", out=lab.folder / "report", home=lab.home)
    assert {path.stat().st_mode & 0o077 for path in lab.folder.glob("report/*")} == {0}
    trocar.report("toy", home=lab.home)
    trocar.clean("toy", home=lab.home, approve=lambda sizes: False)
    assert os.umask(0o022) == 0o077

    assert_open_to_the_lab(lab.home)
    assert as_nobody("ls", lab.home).returncode
    with as_member():
        assert trocar.train(lab.file, home=lab.home) == trained
        trocar.report("toy", home=lab.home)
        assert trocar.clean("toy", home=lab.home)
        assert trocar.delete("toy", home=lab.home)


def test_a_second_member_can_promote_and_evaluate(groups_lab, monkeypatch):
    # The check starts another Python, which may be closed to the second member.
    monkeypatch.setattr(promoter, "check_loading", lambda model: None)
    home, space = groups_lab.home, REPOSITORY / "examples/phase/space.yaml"
    private = home / "notes.txt"
    private.touch()

    for epochs in (1, 2):
        overrides = {"name": epochs, "budget": {"trials": 1, "epochs": epochs}, "confirm": None}
        trocar.sweep(space, overrides, home=home)

    def work(name):
        trocar.promote(name, "model", force=True, home=home)
        trocar.evaluate("model", space, home=home)

    work("1")
    with as_member():
        work("2")
        assert trocar.rollback("model", home=home) == 1
        trocar.evaluate("model", space, home=home)
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    private.unlink()
    assert_open_to_the_lab(home)


def test_a_user_who_may_only_read_sees_whether_a_sweep_runs(open_folder):
    sweep = Mirrored(open_folder, 0.5)

    def state():
        with as_member():
            return trocar.status("toy", home=open_folder)["state"]

    trocar.status("toy", home=open_folder)
    with sweep.folder.driving():
        assert state() == "running"
    assert state() == "paused"
    trocar.clean("toy", home=open_folder)
    with as_member(), pytest.raises(trocar.RunError, match=r"driver\.lock.*Ask the home's owner"):
        trocar.clean("toy", home=open_folder)


def test_a_folder_that_a_user_may_not_enter_hides_no_sweep(open_folder):
    Mirrored(open_folder, 0.5)
    (open_folder / "sweeps/lost+found").mkdir(0o700)
    with as_member():
        assert Home.at(open_folder).sweep_names() == ["toy"]


def test_stray_files_break_no_trial_and_are_kept(lab, shared_ray):
    lab.define(trials=2, search={"sampler": "random", "first_rung": 1})
    lab.sweep()
    for trial in (lab.home / "sweeps/toy/trials").iterdir():
        checkpoint = min(trial.glob("epoch-*"))
        for name in ("epoch-0001.bak", "epoch-0001 (copy)", "epoch-1", ".draft-notes"):
            shutil.copytree(checkpoint, trial / name)
        for name in ("epoch-0001.tar", "epoch-notes.txt", "epoch-0009", ".DS_Store"):
            (trial / name).touch()
            (trial.parent / name).touch()
    strays = {
        path
        for path in lab.home.glob("sweeps/toy/trials/*/*")
        if not path.match("epoch-000[123]-*")
    }
    trials = lab.sweep("confirm={finalists: 2, seeds: 2}")["trials"]
    assert [trial["state"] for trial in trials] == ["completed"] * 6
    trocar.clean("toy", home=lab.home)
    assert all(path.exists() for path in strays)


def test_a_copy_of_a_sweeps_folder_leaves_the_sweeps_runs_alone(lab):
    sweep = Mirrored(lab.home, 0.5)
    sweep.sync()
    shutil.copytree(sweep.folder.notes.local(), lab.home / "sweeps/toy.bak")
    sweep.add(0.6)
    sweep.sync()
    trocar.sync("toy.bak", home=lab.home)
    assert trocar.delete("toy.bak", home=lab.home)
    sweep.assert_whole()
    assert "pictures/1.png" in sweep.files(0)


@pytest.mark.parametrize("uri", ["hdfs://cluster/x", "file:///x", "http://a:pw@host/x"])
def test_a_uri_is_no_home(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in (["sweep", "demo", "--home", uri], ["--home", uri, "train", "demo"]):
        refusal = invoke(*words, code=2)
        assert "is a URI" in refusal
        assert "pw" not in refusal
    assert "is a URI" in invoke("check", "demo", env={"TROCAR_HOME": uri}, code=2)
    for home in (uri, Path(uri)):
        with pytest.raises(InputError, match="is a URI"):
            trocar.sweep("demo", home=home)
    assert not list(tmp_path.iterdir())
    assert str(Home.at("run:1")) == str(tmp_path / "run:1")
