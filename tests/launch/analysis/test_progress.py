import pytest

from tests.launch.records import add, memory_record
from trocar.analysis.progress import seconds_left
from trocar.store.pulse import Pulse

PARAMS = {"x": {"uniform": [0, 1]}}


def begun(budget, **keys):
    """Two trials of three epochs have ended, and each epoch took 10 s."""
    record = memory_record(PARAMS, search={"early_stopping": False}, **keys)
    record.update(space=record.header.space | {"budget": budget | {"epochs": 3}})
    for x in (0.1, 0.2):
        add(record, {"x": x}, x, x, x)
    return record


def test_nothing_is_said_before_the_first_epoch():
    assert seconds_left(memory_record(PARAMS), Pulse(5)) is None


@pytest.mark.parametrize(
    ("budget", "keys", "expected"),
    [
        ({"trials": 6}, {}, 4 * 32),
        ({"trials": 6, "hours": 100 / 3600}, {}, 40),
        ({"hours": 1}, {}, 3540),
        ({"trials": 2}, {"confirm": {"finalists": 2, "seeds": 2}}, 4 * 32),
    ],
)
def test_the_legs_to_come_or_the_hours_decide(budget, keys, expected):
    assert seconds_left(begun(budget, **keys), Pulse(60, leg_seconds=2)) == pytest.approx(expected)


def test_a_last_leg_is_not_shared_among_the_workers():
    record = begun({"trials": 3})
    record.note(add(record, {"x": 0.3}, 0.3), target=3)
    worker = {"trial": 2, "doing": "training", "until": 3, "since": 56, "step": ""}
    assert seconds_left(record, Pulse(60, [worker], slots=4)) == pytest.approx(16)
