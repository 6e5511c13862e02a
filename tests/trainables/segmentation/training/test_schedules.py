import pytest

from trocar_trainables.segmentation.training.schedules import Schedule


def test_schedules_match_golden(golden):
    for case in golden("lr_schedules")["cases"]:
        option = {"exponential": "decay", "polynomial": "power"}[case["kind"]]
        chosen = Schedule.of(case["kind"], restarts=case["restarts"], **{option: case["parameter"]})
        schedule = chosen.build(epochs=case["epochs"])
        multipliers = [schedule(epoch) for epoch in range(case["epochs"])]
        assert multipliers == pytest.approx(case["multiplier"], abs=1e-6)


def test_a_restart_past_the_end_changes_nothing():
    schedule = Schedule.of("polynomial", power=1, restarts=[9]).build(epochs=4)
    assert [schedule(epoch) for epoch in range(4)] == [1, 0.75, 0.5, 0.25]
