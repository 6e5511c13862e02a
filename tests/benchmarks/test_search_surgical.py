import random

from click.testing import CliRunner

from benchmarks import search_surgical
from trocar_spaces import load_space
from trocar_spaces.tree import sample


def test_the_recorded_rows_are_the_shipped_spaces_random_draws():
    """After a change to the space's ranges, record the table again."""
    tree = load_space("foundation-cpu", {"data.root": "."}).tree
    rows = search_surgical.read_tasks()[0].rows
    assert rows == [sample(tree, random.Random(number)) for number in range(60)]


def test_all_three_strategies_are_replayed():
    result = CliRunner().invoke(search_surgical.main, ["--seeds", "2"], catch_exceptions=False)
    rows = [line.split(" | ") for line in result.output.splitlines()[-3:]]
    assert [row[0] for row in rows] == [
        "| Random + pause-and-promote",
        "| Stock: TPE + ASHA",
        "| trocar",
    ]
    assert all(float(row[2].split()[0]) < 1 for row in rows)
