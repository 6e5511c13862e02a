"""What every kind of storage must do. Another kind joins by a parameter of `objects`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from trocar_trainables.storage.folder import Folder
from trocar_trainables.storage.objects import HeldError


@pytest.fixture
def objects(tmp_path):
    return Folder(tmp_path / "not yet there")


def test_it_reads_what_was_written_last(objects):
    assert (objects.read("a/b"), objects.list(), objects.list("a")) == (None, [], [])
    objects.write("a/b", b"first")
    objects.below("a").write("b", b"second")
    assert [objects.read("a/b", last) for last in (None, 3, 99)] == [b"second", b"ond", b"second"]


def test_of_several_creators_one_wins(objects):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: objects.create("key", bytes([number])), range(8)))
    assert won.count(True) == 1
    assert objects.read("key") == bytes([won.index(True)])


def test_it_lists_one_level_and_deletes_all_below_a_key(objects):
    for key in ("b", "a/x", "a/y/z", ".hidden", "[odd] *"):
        objects.write(key, b"")
    assert (objects.list(), objects.list("a")) == ([".hidden", "[odd] *", "a/", "b"], ["x", "y/"])
    for key in ("a", "[odd] *", "absent"):
        objects.delete(key)
    assert objects.list() == [".hidden", "b"]


def test_the_first_folder_published_under_a_key_stays(objects):
    for draft in ("first", "second"):
        objects.local(draft).mkdir(parents=True)
        (objects.local(draft) / "file").write_text(draft)
        assert objects.publish(draft, "key") == (draft == "first")
    assert (objects.local("key") / "file").read_text() == "first"
    assert objects.list() == ["key/"]
    objects.unpublish("key", "draft")
    assert objects.list() == []


def test_a_lock_has_one_holder(objects):
    with objects.lock("lock"):
        assert objects.is_locked("lock")
        with pytest.raises(HeldError), objects.lock("lock", timeout=0):
            pass
    assert not objects.is_locked("lock")
