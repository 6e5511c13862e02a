"""What only a bucket has: credentials, outages, and a cache on each node."""

import itertools
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import trocar
from tests.buckets import KEY, SECRET
from tests.launch.cli.test_cli import invoke
from tests.programs import free_ports
from trocar import InputError, RunError
from trocar.storage.home import Home
from trocar_spaces import load_space
from trocar_trainables.paths import on_this_machine
from trocar_trainables.runtime.recipe import begin_visit
from trocar_trainables.storage import client, node_cache
from trocar_trainables.storage.bucket import Bucket
from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.objects import StoreError


@pytest.fixture
def bucket(s3, monkeypatch):
    """As a new process has it."""
    for name, empty in (("_answered", set()), ("_silent_since", {})):
        monkeypatch.setattr(client, name, empty)
    return Bucket.at(s3.new_url())


@pytest.mark.parametrize("url", ["s3://lab/a/b", "s3://lab//a/b/", Path("s3://lab/a/b")])
def test_a_url_is_read_however_it_is_spelt(url):
    assert str(Home.at(url)) == "s3://lab/a/b"


@pytest.mark.parametrize("url", ["s3://", "s3://key:hunter2@lab/a", "s3://lab/a?k=hunter2"])
def test_a_url_with_credentials_or_no_bucket_is_refused(url):
    (line,) = invoke("list", "--home", url, code=2).splitlines()
    assert "s3://BUCKET/FOLDER" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "hunter2"}, "InvalidAccessKeyId"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "no credentials for s3://lab"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:{closed}"}, "cannot reach s3://lab"),
        ({"TROCAR_HOME": "s3://absent/home"}, "NoSuchBucket"),
    ],
)
def test_a_wrong_setting_is_one_line(bucket, lab, changes, cause, monkeypatch):
    monkeypatch.setattr(client, "_BRIEFLY", 0.3)
    closed = free_ports(1)[0]
    variables = {name: text and text.format(closed=closed) for name, text in changes.items()}
    variables = {"TROCAR_HOME": bucket.address(), "HOME": str(lab.folder)} | variables
    for words in (["sweep", lab.file], ["status", "toy"], ["list"]):
        (line,) = invoke(*words, env=variables, code=2).splitlines()
        assert cause in line
        assert not any(secret in line for secret in (KEY, SECRET, "hunter2"))


def test_a_profile_gives_the_keys(bucket, tmp_path, monkeypatch):
    keys = f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    (tmp_path / "credentials").write_text(keys)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert bucket.create("key", b"content")


def test_a_store_that_overwrites_is_refused(s3, bucket, lab):
    s3.relay.fault = lambda method, path: "overwrite" if "/log/0" in path else None
    with pytest.raises(InputError, match="If-None-Match"):
        trocar.sweep(lab.file, home=bucket.address())
    assert not lab.trained()


@pytest.mark.parametrize("fault", ["drop", "lose", 429, 500, 503])
def test_a_request_is_repeated_until_it_gets_through(s3, bucket, fault):
    turns = itertools.cycle([fault, None])
    s3.relay.fault = lambda method, path: next(turns)
    assert bucket.create("key", b"first")
    assert not bucket.create("key", b"second")
    assert (bucket.read("key"), bucket.list()) == (b"first", ["key"])


def test_a_bucket_that_stays_away_ends_a_command_with_one_line(s3, bucket, monkeypatch):
    bucket.list()
    monkeypatch.setattr(client, "PATIENCE", 0.5)
    monkeypatch.setattr(client, "_BRIEFLY", 0.1)
    s3.relay.fault = lambda method, path: 503
    with pytest.raises(RunError, match=r"has been away.*503.*run the same command"):
        trocar.status("toy", home=bucket.address())


def test_the_cache_is_private_and_drops_the_oldest_that_nobody_holds(bucket, monkeypatch):
    monkeypatch.setenv("TROCAR_CACHE_GB", "0.001")
    for name in range(12):
        bucket.write(f"{name}/weights", bytes(200_000))
    with node_cache.holding():
        held = bucket.fetch("0/")
        program = (
            f"from trocar_trainables.storage.bucket import Bucket\nplace = {bucket!r}\n"
            "for name in range(1, 12): place.fetch(f'{name}/')"
        )
        subprocess.run([sys.executable, "-c", program], check=True)
    assert {path.name for path in held.parent.iterdir()} == {"0", "9", "10", "11"}
    assert sum(stat.size for stat in Folder(node_cache.root()).files().values()) < 1e6
    assert node_cache.root().stat().st_mode & 0o777 == 0o700
    assert (bucket.fetch("1/") / "weights").stat().st_size == 200_000


BUILDER = """
import sys, time
from trocar.storage.home import Home
from trocar_trainables.stages import stage

def build(folder):
    print("built")
    time.sleep(1)
    (folder / "result").write_text(sys.argv[2])

print((stage(Home.at(sys.argv[1]).cache, "work", 1, build) / "result").read_text())
"""


def test_a_stage_is_built_once_for_all_nodes(bucket, tmp_path, monkeypatch):
    nodes = []
    for node in "aabc":
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / node))
        command = [sys.executable, "-c", BUILDER, bucket.address(), node]
        nodes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    lines = [line for node in nodes for line in node.communicate(timeout=120)[0].split()]
    assert lines.count("built") == 1
    assert len(lines) == 5
    assert len(set(lines)) == 2
    assert sum(".claims/" in name for name in bucket.files("cache/work")) <= len(nodes)


def test_data_in_a_bucket_is_fetched_once_and_follows_changes(s3, bucket, lab):
    def root():
        """As each command finds it."""
        begin_visit()
        recipe = load_space(lab.file, {"data.root": f"{bucket.address()}/data/"}).recipe({}, 0, "c")
        found = Path(recipe.context("cpu").data["root"])
        s3.relay.requests.clear()
        assert recipe.context("cpu").data["root"] == str(found)
        assert not s3.relay.requests
        return {name: (found / name).read_text() for name in Folder(found).files()}

    with pytest.raises(InputError, match="/data holds nothing"):
        root()
    s3.client.put_object(Bucket="lab", Key=f"{bucket.prefix}/data/frames/")
    for name in ("data/frames/1", "data/frames/2", "data-of-others/3"):
        bucket.write(name, b"old")
    assert root() == {"frames/1": "old", "frames/2": "old"}
    bucket.write("data/frames/1", b"new")
    bucket.delete("data/frames/2")
    assert root() == {"frames/1": "new"}


def test_a_single_file_is_fetched_once(s3, bucket):
    bucket.write("weights.pt", b"tensors")
    first = on_this_machine(Path(bucket.address("weights.pt"))).stat()
    s3.relay.requests.clear()
    assert on_this_machine(Path(bucket.address("weights.pt"))).stat().st_mtime == first.st_mtime
    assert "GET" not in s3.relay.requests


def test_a_file_that_is_not_stored_is_an_error(s3, bucket):
    bucket.local("out").mkdir(parents=True)
    bucket.local("out/weights").write_text("1")
    s3.relay.fault = lambda method, path: 404 if method == "PUT" else None
    with pytest.raises(StoreError, match="did not store"):
        bucket.send("out/")
    bucket.local("out/weights").rename(bucket.local("out/two\nlines"))
    with pytest.raises(InputError, match="cannot hold a file named"):
        bucket.send("out/")


def test_what_was_removed_from_the_bucket_is_sent_again(s3, bucket):
    bucket.local("model").mkdir(parents=True)
    bucket.local("model/weights").write_text("1")
    bucket.send("model/")
    s3.client.delete_object(Bucket="lab", Key=f"{bucket.prefix}/model/weights")
    bucket.send("model/")
    assert bucket.read("model/weights") == b"1"


def test_a_script_that_cannot_pause_has_stored_its_output_by_its_last_epoch(s3, lab):
    def train(output):
        (Path(output) / "model").write_text("weights")
        return 1.0

    def note_the_record(method, path):
        if method == "PUT" and path.endswith("/output/model") and "/trials/" in path:
            time.sleep(1)
            epochs_then.append(lab.record("train").trials[0].epochs)

    lab.home, epochs_then, s3.relay.fault = s3.new_url(), [], note_the_record
    budget, resources = {"trials": 1}, {"gpus": 0}
    trocar.sweep(train, {}, metrics={"s": "max"}, budget=budget, resources=resources, home=lab.home)
    assert epochs_then == [0]


def test_a_fast_clock_sees_a_held_lock_and_not_a_dead_one(bucket, monkeypatch):
    clock = SimpleNamespace(
        time=lambda: time.time() + 60, monotonic=time.monotonic, sleep=time.sleep
    )
    monkeypatch.setattr("trocar_trainables.storage.bucket.time", clock)
    bucket.write("dead/claim", b"held")
    with bucket.lock("live"):
        assert (bucket.is_locked("live"), bucket.is_locked("dead")) == (True, False)
