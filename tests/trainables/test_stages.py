import contextlib
import os
import signal
import subprocess
import sys

import pytest

from trocar_trainables.hashing import hash_files
from trocar_trainables.stages import stage

# Says what it is doing, and builds only when a line on its input lets it go on.
WORKER = """
import sys
from pathlib import Path
from trocar_trainables.stages import stage

def build(folder):
    (folder / "first half").write_text("done")
    print("building", flush=True)
    sys.stdin.readline()
    (folder / "second half").write_text("done")

folder = stage(Path(sys.argv[1]), "work", {"size": 1}, build, lambda: print("waiting", flush=True))
print(sorted(path.name for path in folder.iterdir()))
"""
WHOLE = "['first half', 'second half']"


@pytest.fixture
def start(tmp_path):
    """Start a worker, and return it once it has said `state`."""
    with contextlib.ExitStack() as stack:

        def start(state):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            worker = subprocess.Popen([sys.executable, "-c", WORKER, tmp_path], **pipes)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            assert worker.stdout.readline().strip() == state
            return worker

        yield start


def finish(worker):
    said = worker.communicate("\n", timeout=120)[0].splitlines()
    return [line for line in said if line != "waiting"]


def finished_stages(cache):
    return [path for path in (cache / "work").iterdir() if not path.suffix]


def test_concurrent_builders_build_once(start, tmp_path):
    workers = [start("building"), start("waiting"), start("waiting")]
    assert [finish(worker) for worker in workers] == [[WHOLE]] * 3
    assert len(finished_stages(tmp_path)) == 1


def test_a_killed_builder_blocks_nobody_and_leaves_nothing_half_written(start, tmp_path):
    builder, waiter = start("building"), start("waiting")
    builder.kill()
    builder.wait()
    assert finished_stages(tmp_path) == []
    assert finish(waiter) == ["building", WHOLE]
    assert not list(tmp_path.glob("work/*.unfinished"))


def test_the_next_builder_is_handed_the_unfinished_work(start, tmp_path):
    start("building").kill()
    (draft,) = tmp_path.glob("work/*.unfinished")
    (draft / "progress").touch()
    assert finish(start("building")) == ["['first half', 'progress', 'second half']"]


def test_a_frozen_builder_is_replaced_and_spoils_nothing_when_it_wakes(start, tmp_path):
    (frozen := start("building")).send_signal(signal.SIGSTOP)
    (claim,) = tmp_path.glob("work/*.claims/*")
    os.utime(claim, (0, 0))
    (draft,) = tmp_path.glob("work/*.unfinished")
    (draft / "the frozen one's").touch()
    assert finish(start("building")) == [WHOLE]
    frozen.send_signal(signal.SIGCONT)
    assert finish(frozen) == [WHOLE]
    assert not list(tmp_path.glob("work/*.unfinished*"))


def test_losing_the_race_to_publish_keeps_the_winners_stage(tmp_path):
    def build(draft):
        """Meanwhile another node's stage comes into view, as it can on NFS."""
        (draft / "result").write_text("ours")
        draft.with_suffix("").mkdir()
        (draft.with_suffix("") / "result").write_text("theirs")

    assert (stage(tmp_path, "work", 1, build) / "result").read_text() == "theirs"
    assert not list(tmp_path.glob("work/*.unfinished"))


def test_a_builder_that_raises_publishes_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        stage(tmp_path, "work", 1, lambda folder: 1 / 0)
    assert finished_stages(tmp_path) == []
    assert stage(tmp_path, "work", 1, lambda folder: None).is_dir()


def test_stages_are_found_by_their_key_in_any_order(tmp_path):
    built = []
    for key in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 3}):
        stage(tmp_path, "work", key, built.append)
    assert len(built) == 2


def test_hashes_follow_content_and_not_place(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for path in (first, second):
        path.write_text("same")
    before = hash_files([first, second], tmp_path)
    assert before[0] == before[1]
    second.write_text("changed")
    after = hash_files([first, second], tmp_path)
    assert after[0] == before[0] != after[1]
