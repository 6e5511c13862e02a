"""The record's log on each kind of home: fencing, snapshots and damage."""

import threading
import time

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from trocar import InputError
from trocar.storage import journal as module
from trocar.storage.home import Home
from trocar.storage.journal import FencedError


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_ENTRIES_PER_SNAPSHOT", 4)
    home = tmp_path if request.param == "folder" else request.getfixturevalue("s3").new_url()
    found = Home.at(home).sweep("toy")
    with found.take_journal() as journal:
        optuna.create_study(storage=journal)
    return found


def write(journal, *keys):
    for key in keys:
        journal.set_study_user_attr(0, str(key), 1)
        journal.log.flush()


def stored(store):
    return list(store.open_journal().get_study_user_attrs(0))


@pytest.mark.parametrize("more", [0, 1, 20])
def test_a_driver_that_wakes_cannot_write_however_far_its_successor_is(store, more):
    with pytest.raises(FencedError), store.take_journal() as old:  # noqa: PT012
        write(old, "before")
        with store.take_journal() as new:
            write(new, *range(more))
        write(old, "after")
    assert stored(store) == ["before", *map(str, range(more))]


def test_a_driver_with_nothing_to_write_learns_of_its_successor_too(store, monkeypatch):
    monkeypatch.setattr(module, "_SURE_SECONDS", 0.2)
    with pytest.raises(FencedError), store.take_journal() as old:  # noqa: PT012
        with store.take_journal():
            time.sleep(0.3)
        old.log.flush()


def test_a_newcomer_that_slept_through_a_snapshot_is_no_driver(store):
    with store.take_journal() as driver:
        late = store.open_journal()
        write(driver, *range(9))
        with pytest.raises(FencedError):
            write(late, "late")
        write(driver, "last")
    assert stored(store) == [*map(str, range(9)), "last"]


def test_a_reader_always_sees_a_whole_past_and_the_log_stays_short(store):
    seen, done = [], threading.Event()

    def read():
        while not done.is_set():
            seen.append(stored(store))

    with store.take_journal() as journal:
        (reader := threading.Thread(target=read)).start()
        write(journal, *range(40))
        assert reader.is_alive()
        done.set()
        reader.join()
    assert all(keys == [str(n) for n in range(len(keys))] for keys in seen)
    assert list(map(len, seen)) == sorted(map(len, seen))
    assert len(store.notes.files("log")) == 3
    copy = JournalStorage(JournalFileBackend(str(store.notes.fetch("record.jsonl"))))
    assert len(copy.get_study_user_attrs(0)) == 40


def test_only_a_change_gives_the_record_a_new_version(store):
    before = store.journal_version()
    with store.take_journal():
        pass
    assert store.journal_version() == before
    write(store.open_journal(), "change")
    assert store.journal_version() != before


def test_a_lost_entry_is_noticed_and_all_before_it_is_kept(store):
    write(store.open_journal(), "a", "b", "c")
    write(store.open_journal(), "d")
    store.notes.delete("log/" + sorted(store.notes.files("log"))[-4])
    with pytest.raises(InputError, match="damaged"):
        stored(store)
    with store.take_journal() as journal:
        assert journal.was_cut_off
        write(journal, "e")
    assert stored(store) == ["a", "e"]
    assert b'"d"' in store.notes.read("record.damaged")


def test_a_driver_that_wakes_leaves_a_new_sweep_of_its_name_alone(store, monkeypatch):
    monkeypatch.setattr(module, "_SURE_SECONDS", 0.2)
    with pytest.raises(FencedError), store.take_journal() as old:  # noqa: PT012
        write(old, *range(9))
        store.delete()
        with store.take_journal() as new:
            optuna.create_study(storage=new)
        time.sleep(0.2)
        write(old, "after")
    assert stored(store) == []


def test_the_copy_stands_in_for_a_damaged_snapshot(store):
    with store.take_journal() as journal:
        write(journal, "a", "b")
    (snapshot,) = (f"log/{name}" for name in store.notes.files("log") if name.endswith(".all"))
    store.notes.write(snapshot, store.notes.read(snapshot)[:20])
    with store.take_journal() as journal:
        write(journal, "c")
    assert stored(store) == ["a", "b", "c"]
