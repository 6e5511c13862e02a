"""Who can use a home, and where it may lie."""

import os
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import trocar
from tests.harness import Lab
from tests.launch.cli.test_cli import invoke
from tests.programs import REPOSITORY
from trocar import InputError
from trocar.store.home import Home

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


def test_a_second_member_can_work_in_a_groups_home(open_folder):
    """The first member's umask shuts the group out, and the folder has no setgid bit."""
    lab = Lab(open_folder)
    lab.define(trials=7, epochs=2, pipeline="awkward:Secretive", code=AWKWARD, data={})
    lab.home.mkdir()
    os.chown(lab.home, 0, LAB_GROUP)
    lab.home.chmod(0o770)
    os.umask(0o077)
    lab.sweep()
    trained = trocar.train(lab.file, home=lab.home)
    trocar.report("toy", home=lab.home)
    trocar.clean("toy", home=lab.home, approve=lambda sizes: False)
    assert os.umask(0o022) == 0o077

    closed = ["find", lab.home, "!", "-readable", "-o", "!", "-writable"]
    found = as_nobody(*closed, groups=[LAB_GROUP])
    assert (found.stdout, found.stderr) == ("", "")
    assert as_nobody("ls", lab.home).returncode
    with as_member():
        assert trocar.train(lab.file, home=lab.home) == trained
        assert trocar.clean("toy", home=lab.home)
        assert trocar.delete("toy", home=lab.home)


@pytest.mark.parametrize("uri", ["s3://bucket/x", "gs://bucket", "file:///x", "http://a:pw@host/x"])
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
    assert Home.at("run:1").root == tmp_path / "run:1"
