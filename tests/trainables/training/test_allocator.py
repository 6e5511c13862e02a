"""Freed memory is kept in the processes that trocar owns, and in no other."""

import sys

import pytest

from tests.programs import succeed

STEPS = """
import resource

def faults_of_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tensors = [bytearray(50 << 20) for _ in range(3)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

def faults_of_a_second_step():
    return [faults_of_a_step() for _ in range(2)][1]

usual = faults_of_a_second_step()
{}
print(faults_of_a_second_step() <= usual / 10)
"""
DEMOS = """
import trocar
trocar.train("demo", ["budget.epochs=1"])
trocar.train("demo-reports", ["budget.epochs=1"])
"""
COMMAND = """
from trocar.cli import main
main(["train", "demo", "budget.epochs=1"], standalone_mode=False)
"""


@pytest.mark.parametrize(("work", "is_kept"), [(DEMOS, False), (COMMAND, True)], ids=["api", "cli"])
def test_only_the_command_line_changes_its_process(work, is_kept, tmp_path):
    output = succeed(sys.executable, "-c", STEPS.format(work), cwd=tmp_path)
    assert output.splitlines()[-1] == str(is_kept)
