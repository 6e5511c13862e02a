"""A database in a bucket loses no change that it has accepted, whatever becomes of its lock."""

import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from trocar import InputError, RunError
from trocar.storage.generations import Generations, connect
from trocar_trainables.storage import node_cache
from trocar_trainables.storage.bucket import Bucket


@pytest.fixture
def bucket(s3):
    return Bucket.at(s3.new_url())


def write(process, name):
    with connect(process.file) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS names (name)")
        connection.execute("INSERT INTO names VALUES (?)", [name])


def add(process, name):
    with process.changing():
        write(process, name)


def names(process):
    with process.current(), connect(process.file) as connection:
        return sorted(name for (name,) in connection.execute("SELECT name FROM names"))


def test_changes_at_one_time_are_all_kept_and_old_generations_go(bucket):
    add(reader := Generations(bucket), 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [Generations(bucket) for _ in range(4)] * 2, range(1, 8)))
    assert names(reader) == list(range(8))
    with reader.changing():
        pass
    assert sorted(reader.listed()) == [4, 5, 6, 7, 8]
    assert stat.S_IMODE(node_cache.root().stat().st_mode) == 0o700


@pytest.mark.parametrize("meanwhile", [1, 5, 6])
def test_a_process_whose_lock_has_expired_overwrites_nothing(bucket, monkeypatch, meanwhile):
    monkeypatch.setattr(Bucket, "lock", lambda *_: nullcontext())
    sleeper, other = Generations(bucket), Generations(bucket)
    with pytest.raises(RunError, match="frozen or cut off"), sleeper.changing():  # noqa: PT012
        write(sleeper, -1)
        for number in range(meanwhile):
            add(other, number)
    assert names(sleeper) == names(other) == list(range(meanwhile))


def test_an_interrupted_change_is_dropped_and_a_lost_answer_is_no_conflict(bucket, s3):
    add(process := Generations(bucket), 1)
    with pytest.raises(KeyboardInterrupt), process.changing():  # noqa: PT012
        write(process, 2)
        raise KeyboardInterrupt
    faults = ["lose"]
    s3.relay.fault = lambda method, path: (
        faults.pop() if faults and method == "PUT" and path.endswith(".gz") else None
    )
    add(process, 3)
    assert (names(Generations(bucket)), faults) == ([1, 3], [])


def test_the_copy_counts_for_the_cache_and_comes_back_once_evicted(bucket, monkeypatch):
    add(process := Generations(bucket), 1)
    monkeypatch.setenv("TROCAR_CACHE_GB", "1e-6")
    add(Generations(bucket), 2)
    assert not process.file.exists()
    assert names(process) == [1, 2]


def test_a_damaged_generation_is_named(bucket):
    add(Generations(bucket), 1)
    bucket.write("000000002.db.gz", b"junk")
    with pytest.raises(InputError, match=r"000000002\.db\.gz is damaged"):
        names(Generations(bucket))
    bucket.delete("000000002.db.gz")
    assert names(Generations(bucket)) == [1]
