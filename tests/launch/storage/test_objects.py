"""What every kind of storage must do. Another kind joins by a parameter of `objects`."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from trocar_trainables.storage.bucket import Bucket
from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.objects import HeldError


@pytest.fixture(params=["folder", "bucket"])
def objects(request, tmp_path):
    if request.param == "bucket":
        return Bucket.at(request.getfixturevalue("s3").new_url())
    return Folder(tmp_path / "not yet there")


@pytest.fixture
def on_node(monkeypatch, tmp_path):
    return lambda name: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def content(folder):
    return {name: (folder / name).read_text() for name in Folder(folder).files()}


def test_it_reads_what_was_written_last(objects):
    assert (objects.read("a/b"), objects.list(), objects.files("a")) == (None, [], {})
    objects.write("a/b", b"first")
    objects.below("a").write("b", b"second")
    assert [objects.read("a/b", last) for last in (None, 3, 99)] == [b"second", b"ond", b"second"]
    objects.write("a/b", b"")
    assert objects.read("a/b", 3) == b""


def test_of_several_creators_one_wins(objects):
    objects.write("beside", b"")
    for key in map(str, range(10)):
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(objects.create, [key] * 8, (bytes([n]) for n in range(8))))
        assert won.count(True) == 1
        assert objects.read(key) == bytes([won.index(True)])


def test_it_lists_and_deletes_all_below_a_key_and_nothing_beside_it(objects):
    for key in ("ab", "a/x", "a/y/z", ".hidden", "[ödd] *%41#?"):
        objects.write(key, key.encode())
    assert objects.list() == [".hidden", "[ödd] *%41#?", "a/", "ab"]
    assert objects.list("a") == ["x", "y/"]
    assert {name: stat.size for name, stat in objects.files("a").items()} == {"x": 3, "y/z": 5}
    objects.delete("a/", "[ödd] *%41#?", "absent", "absent/")
    assert sorted(objects.files()) == [".hidden", "ab"]


def test_what_one_node_sends_another_fetches(objects, on_node):
    files = {"same": "1", "sub/changed": "2", "gone": "3", "large": "x" * 12_000_000}
    on_node("a")
    fill(objects.local("out"), files)
    fill(objects.local(), {"log": "first"})
    objects.send("out/")
    objects.send("log")
    on_node("b")
    assert content(objects.fetch("out/")) == files
    assert objects.fetch("log").read_text() == "first"

    del files["gone"]
    objects.local("out/gone").unlink()
    fill(objects.local("out"), changes := {"sub/changed": "4", "new": "5"})
    objects.send("out/")
    on_node("a")
    assert content(objects.fetch("out/")) == files | changes
    objects.delete("out/")
    on_node("b")
    assert not objects.fetch("out/").exists()


def test_the_first_folder_published_under_a_key_stays(objects, on_node):
    assert objects.published("key") is None
    for node in ("first", "second"):
        on_node(node)
        fill(objects.local("draft"), {"file": node, node: ""})
        assert objects.publish("draft", "key") == (node == "first")
        assert content(objects.published("key")) == {"file": "first", "first": ""}
        assert not objects.local("draft").exists()
    if objects.is_remote:
        shutil.rmtree(objects.local())
    assert content(objects.published("key")) == {"file": "first", "first": ""}


def test_a_lock_has_one_holder(objects):
    with objects.lock("lock"):
        assert objects.is_locked("lock")
        with pytest.raises(HeldError), objects.lock("lock", timeout=0):
            pass
    assert not objects.is_locked("lock")

    def count(_):
        with objects.lock("lock"):
            objects.write("count", (objects.read("count") or b"") + b".")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(6)))
    assert objects.read("count") == b"......"


def test_a_reader_undoes_no_writers_work(objects):
    fill(objects.local("out"), {"sent": "1"})
    objects.send("out/")
    fill(objects.local("out"), files := {"sent": "22", "unsent": "3"})
    assert "sent" in content(objects.for_reading().fetch("out/"))
    assert content(objects.local("out")) == files


def test_a_link_to_a_folder_is_stored_with_its_files(objects, on_node, tmp_path):
    fill(tmp_path / "frames", {"1": "frame"})
    fill(objects.local("draft"), {"empty": ""})
    objects.local("draft/linked").symlink_to(tmp_path / "frames")
    objects.publish("draft", "key")
    on_node("other")
    assert [(objects.published("key") / name).read_text() for name in ("linked/1", "empty")] == [
        "frame",
        "",
    ]
