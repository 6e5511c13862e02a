import numpy as np
import pytest

from tests.launch.records import add, memory_record
from tests.toy import Toy
from trocar.search.scores import Scores
from trocar.search.time_budget import TimeBudget


@pytest.mark.parametrize(("shaped_by", "fits"), [("shape", True), ("x", False)])
def test_a_stage_that_all_trials_share_is_charged_once(monkeypatch, shaped_by, fits):
    monkeypatch.setattr(Toy, "stage_params", [[shaped_by]], raising=False)
    record = memory_record({"x": {"uniform": [0, 1]}}, epochs=9)
    for x in (0.1, 0.2):
        record.note(add(record, {"x": x}, x), setup_seconds=800)
    budget = TimeBudget(record, Scores(record), np.array([1]), workers=2, seconds_left=700)
    assert (budget.fits(None, 1), budget.fits(1, 9)) == (fits, fits)
