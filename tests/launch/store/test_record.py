"""A record's file, and what trocar assumes about Optuna's journal."""

import optuna
import pytest

from tests.launch.records import add, start_record
from trocar import InputError
from trocar.storage.home import Home
from trocar.store.header import FORMAT
from trocar.store.record import Record


@pytest.fixture
def folder(lab):
    return Home.at(lab.home).sweep("toy")


def test_a_record_that_replaced_another_writes_to_its_own_trials(lab, folder):
    """Optuna's trial ids then differ from the trials' numbers."""
    first = start_record(lab)
    add(first, {"x": 0.1})
    add(Record.create(folder.open_journal(), first.space), {"x": 0.2})
    record = lab.record()
    record.note(record.trials[0], target=3)
    assert [(trial.choices, trial.target) for trial in lab.record().trials] == [({"x": 0.2}, 3)]


def test_optuna_itself_reads_a_record_whose_options_have_grown(lab, folder):
    record = start_record(lab, "params={shape: {choice: [a, b]}}")
    record.close_if_ended(add(record, {"shape": "b"}, 0.1, 0.3, 0.2))
    record.update(space=record.header.space | {"params": {"shape": {"choice": ["c", "a", "b"]}}})
    add(record, {"shape": "c"}, 0.1)
    trials = optuna.load_study(study_name=None, storage=folder.open_journal()).trials
    assert [(t.params["shape"], t.value) for t in trials] == [("b", 0.3), ("c", None)]


def test_a_newer_format_is_refused(lab):
    start_record(lab).update(format=FORMAT + 1)
    with pytest.raises(InputError, match="newer trocar"):
        lab.status()
