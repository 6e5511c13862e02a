import subprocess
import sys

STEPS = """
import resource
from trocar_trainables.common.allocator import keep_freed_memory

def faults_of_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tensors = [bytearray(50 << 20) for _ in range(3)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

usual = [faults_of_a_step() for _ in range(2)]
keep_freed_memory()
print(usual[1], [faults_of_a_step() for _ in range(2)][1])
"""


def test_a_second_step_reuses_the_pages_of_the_first():
    usual, kept = map(int, subprocess.check_output([sys.executable, "-c", STEPS]).split())
    assert kept <= usual / 10
