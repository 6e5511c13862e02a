"""What `trocar submit` sends of a script's folder."""

import json
import os
import sys
import zipfile

import pytest

import trocar
from tests.programs import program, succeed
from trocar import InputError
from trocar.execution.ray.jobs import SCRIPT_FOLDER, SPACE_FILE, pack_script
from trocar.execution.ray.script_folder import ScriptFolder
from trocar.storage.home import Home
from trocar_spaces import load_space

SPACE = {"command": "python train.py", "metrics": {"score": "max"}}


def write(folder, files):
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


@pytest.fixture
def lab(tmp_path, monkeypatch):
    write(lab := tmp_path / "lab", {"train.py": "", "space.yaml": json.dumps(SPACE)})
    monkeypatch.chdir(lab)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    return lab


def chosen(home="/shared/home"):
    return ScriptFolder(load_space("space.yaml").script, Home.at(home))


def files(folder):
    return {str(name) for name, source in folder.sent.items() if source.is_file()}


def refusal(*overrides):
    """It comes before the address is looked at."""
    with pytest.raises(InputError) as caught:
        trocar.submit("space.yaml", overrides, address="none")
    return str(caught.value)


def test_the_files_are_those_that_git_does_not_ignore(lab, tmp_path):
    succeed(program("git"), "init", tmp_path)
    rules = {
        "settings/git/ignore": "*.swp\n",
        ".git/info/exclude": "mine\n*.csv\n",
        ".gitignore": "*.log\nbuild/\n/top\nlab/notes/*.txt\n!kept.csv\nout\n!out/wanted\n",
        "lab/.gitignore": "\ufeffdata/**\r\n!data/*.json\r\n!\r\n!sub/\r\n\\#x\r\n*.pt  \r\na\\\n",
        "lab/sub/.gitignore": "!build/\n!good.log\n/here\n",
        "lab/only/.gitignore": "*\n!*/\n!*.py\n",
    }
    names = ["a.swp", "mine", "a.csv", "kept.csv", "a.log", "good.log", "build/a", "top", "here"]
    names += ["notes/a.txt", "notes/deep/a.txt", "out/wanted", "data/a.json", "data/b", "#x"]
    names += ["é.pt", "x/build", "x/y/a.py"]
    write(tmp_path, rules)
    for place in ("", "sub", "sub/deep", "only"):
        write(lab / place, names)
    listed = succeed(program("git"), "ls-files", "-z", "--others", "--exclude-standard")
    assert files(chosen()) == set(listed.split("\0")[:-1]) > {"sub/build/a", "only/x/y/a.py"}
    assert "Held back" not in chosen().describe()


def test_without_a_repository_nothing_private_is_sent(lab, tmp_path):
    write(tmp_path, {".gitignore": "*", "outside/frame.png": ""})
    sent = ["secrets.py", "tokenizer.json", ".project-root", "sweeps/a.yaml", "conf/a.yaml"]
    secrets = [".env", "conf/.env.local", "id_rsa", "server.PEM", "hf_token.txt", "secrets.yaml"]
    folders = {
        ".git": "config",
        ".aws": "config",
        "__pycache__": "train.pyc",
        "py311": "pyvenv.cfg",
        "conda": "conda-meta/history",
        "named": "frame.png",
        "other-home": "cache/frames/0.npy",
    }
    write(lab, [*sent, *secrets, *(f"{name}/{file}" for name, file in folders.items())])
    links = {"frames": "../outside", "one.png": "../outside/frame.png", "env": ".env", "no": "no"}
    for name, target in (links | {"same.py": "train.py", "configs": "conf"}).items():
        (lab / name).symlink_to(target)
    os.mkfifo(lab / "pipe")

    folder = chosen(home="named")
    assert files(folder) == {"train.py", "space.yaml", "same.py", "configs/a.yaml", *sent}
    summary, held_back = folder.describe().splitlines()
    assert summary == f"Sending 9 files (0 kB) from {lab}."
    assert set(held_back.split(": ")[1].split(", ")) == {*secrets, *folders, *links, "pipe"}
    with pytest.raises(InputError, match="is a trocar home"):
        chosen(home=".")


def test_a_folder_that_is_too_large_is_refused_with_its_largest_parts(lab):
    write(lab, ["weights/a.pt"])
    os.truncate(lab / "weights/a.pt", 50 * 10**9)
    assert "parts counted are weights (50.0 GB in 1 file), " in refusal()
    write(lab, {".gitignore": "*.pt"})
    write(lab, [f"frames/{number}" for number in range(10_100)])
    assert "parts counted are frames (0 kB in " in refusal()


def test_code_that_would_be_left_behind_is_refused(lab, tmp_path):
    write(lab, {"train.py": "import local_net", "local_net.py": "", ".gitignore": "local_*"})
    assert f"needs {lab / 'local_net.py'}, which git's rules ignore" in refusal()
    write(tmp_path, {"far.py": "", "lib/far_away.py": "def train(): ..."})
    assert "far.py, which lies outside" in refusal("command=python ../far.py")
    function = ["command=null", "pipeline=far_away:train", "code=../lib"]
    assert "far_away.py, which lies outside" in refusal(*function)
    (lab / "near.py").symlink_to("../far.py")
    assert "near.py, which is held back" in refusal("command=python near.py")
    write(lab, ["plain.py"])
    assert "on this machine. Write plain.py." in refusal(f"command=python {lab / 'plain.py'}")


def test_a_functions_space_names_no_path_of_this_machine(lab, tmp_path):
    source = "from pathlib import Path\ndef train(table: Path): ..."
    write(lab, {"src/tabled.py": source, "table.csv": ""})
    keys = {"command": None, "pipeline": "tabled:train", "code": "src", "params.table": "table.csv"}
    space = load_space("space.yaml", keys)
    pack_script(space, ScriptFolder(space.script, Home.at(None)), "", tmp_path / "job.zip")
    with zipfile.ZipFile(tmp_path / "job.zip") as packed:
        packed.extractall(tmp_path / "job")
    copy = tmp_path / "job" / SCRIPT_FOLDER
    assert str(lab) not in (copy / SPACE_FILE).read_text()
    assert str(copy / "src") in load_space(copy / SPACE_FILE).code
