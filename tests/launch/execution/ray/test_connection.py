import os
import sys

import pytest

from tests.programs import succeed

SCRIPT = """
import os, ray
from trocar.execution.ray.connection import connect

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
with connect():
    print("CPUs:", ray.cluster_resources()["CPU"])
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs a core to leave out")
def test_a_private_cluster_has_only_the_cores_that_its_process_may_use():
    assert "CPUs: 1.0" in succeed(sys.executable, "-c", SCRIPT)
