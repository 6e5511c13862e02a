import os
import sys

import pytest

from tests.programs import REPOSITORY, succeed

SCRIPT = """
import os, ray
from trocar.execution.ray.connection import connect

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
with connect():
    print("CPUs:", ray.cluster_resources()["CPU"])
"""
# gRPC's pools come and go, and name their threads. Ray's exporter does not name its own.
TWICE = """
from contextlib import suppress
from pathlib import Path
from tests.programs import wait_until
from trocar.execution.ray.connection import connect

def unnamed_threads():
    names = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            names.append(file.read_text())
    return names.count(Path("/proc/self/comm").read_text())

with connect():
    pass
first = unnamed_threads()
with connect():
    pass
wait_until(lambda: unnamed_threads() <= first, 10)
print("No thread is left.")
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs a core to leave out")
def test_a_private_cluster_has_only_the_cores_that_its_process_may_use():
    assert "CPUs: 1.0" in succeed(sys.executable, "-c", SCRIPT)


@pytest.mark.slow
def test_a_second_cluster_leaves_no_thread_that_could_crash_the_exit():
    assert "No thread is left." in succeed(sys.executable, "-c", TWICE, cwd=REPOSITORY)
