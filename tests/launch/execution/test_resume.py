"""Which changes to `params` a sweep carries on through, on records with chosen scores."""

import pytest

from tests.launch.records import add, start_record
from trocar import InputError
from trocar.execution.input_files import InputFiles
from trocar.execution.overrides import SUBMITTED, as_submitted, load_as_before
from trocar.execution.ray.jobs import SPACE_FILE, pack
from trocar.execution.resume import Run
from trocar.search.planner import Planner
from trocar.storage.home import Home
from trocar.store.header import Splitting
from trocar.store.record import Record
from trocar_spaces import load_space
from trocar_spaces.syntax import parse_overrides
from trocar_spaces.tree import to_params
from trocar_trainables.runtime.checkpoints import Epoch

UNIT = {"uniform": [0, 1]}


def resume(lab, *overrides, tell=print, file=None):
    home = Home.at(lab.home)
    space, applied, _ = load_as_before(file or lab.file, overrides, home, tell)
    with (store := home.sweep("toy")).driving(), store.take_journal() as journal:
        run = Run(store, journal, space, applied, None, InputFiles(space, lab.home))
        return run.begin(run.reconcile(Record.taken_over(journal, tell)), Splitting())


def search(record):
    """Spend the budget as a sweep would, scoring each trial by its `x`."""
    planner = Planner(record)
    while trial := planner.next_leg([]):
        metrics = {"val/score": trial.params.get("x", 0)}
        record.add_epoch(trial, trial.epochs + 1, Epoch(metrics, 1, 1e9), 1)
        record.close_if_ended(trial)
    return record


def variants(*options):
    return {"variant": {"choice": list(options)}}


@pytest.mark.parametrize(
    ("before", "after", "is_new"),
    [
        ({"x": UNIT}, {"x": {"uniform": [-1, 2]}}, lambda p: not 0 <= p["x"] <= 1),
        ({"x": {"loguniform": [1, 2]}}, {"x": {"loguniform": [1, 99]}}, lambda p: p["x"] > 2),
        ({"ballast": {"int": [3, 6]}}, {"ballast": {"int": [1, 6]}}, lambda p: p["ballast"] < 3),
        (
            {"x": UNIT, "shape": {"choice": ["a", "b"]}},
            {"x": UNIT, "shape": {"choice": ["c", "b", "a"]}},
            lambda p: p["shape"] == "c",
        ),
        (
            {"x": UNIT, "shape": "a"},
            {"x": UNIT, "shape": {"choice": ["a", "b"]}},
            lambda p: p["shape"] == "b",
        ),
        (
            variants({"name": "a", "x": UNIT}, {"name": "b", "x": 0}),
            variants({"name": "a", "x": {"uniform": [0, 9]}}, {"name": "b", "x": 0}),
            lambda p: p["x"] > 1,
        ),
        # An option without a name is labelled by its position, which moves.
        (variants({"x": UNIT}), variants({"x": 7}, {"x": UNIT}), lambda p: p["x"] == 7),
    ],
)
@pytest.mark.parametrize("sampler", ["default", "tpe"])
def test_a_wider_space_keeps_every_trial_and_is_searched(lab, before, after, is_new, sampler):
    chosen = {} if sampler == "default" else {"sampler": sampler}
    lab.define(4, 1, before, search=chosen)
    first = search(start_record(lab)).trials
    lab.define(12, 1, after, search=chosen)
    live = search(resume(lab))

    record = lab.record()
    assert [(t.identity, t.history) for t in record.trials[:4]] == [
        (t.identity, t.history) for t in first
    ]
    assert [t.choices for t in record.trials] == [t.choices for t in live.trials]
    assert all(to_params(record.space.tree, t.choices) == t.params for t in record.trials)
    assert len({repr(t.params) for t in record.trials}) == len(record.trials)
    assert any(is_new(trial.params) for trial in record.trials[4:])
    (change,) = resume(lab).header.space_changes
    assert (change.first_trial, change.former_params) == (4, before)


def test_a_grid_gains_cells_that_share_its_draws(lab):
    lab.define(None, 1, {"x": UNIT, "shape": {"grid": ["a", "b"]}})
    search(start_record(lab))
    with pytest.raises(InputError, match="share their draws"):
        resume(lab, "params.x.uniform=[0, 2]")
    trials = search(resume(lab, "params.shape.grid=[c, a, b]")).trials
    assert [trial.params["shape"] for trial in trials] == ["a", "b", "c"]
    assert len({trial.params["x"] for trial in trials}) == 1


def test_conditions_may_change_while_every_trial_meets_them(lab):
    lab.define(9, 1, {"x": {"uniform": [0, 0.4], "step": 0.1}}, conditions="x < 0.2")
    assert len(search(start_record(lab)).trials) == 2
    record = search(resume(lab, "conditions=x != 0.2"))
    assert sorted(trial.params["x"] for trial in record.trials) == [0, 0.1, 0.3, 0.4]
    assert record.header.space_changes[0].differences == ['conditions: ["x < 0.2"] -> ["x != 0.2"]']
    with pytest.raises(InputError, match="outside the space"):
        resume(lab, "conditions=x < 0.4")


@pytest.fixture
def tried(lab):
    lab.define(params={"x": UNIT, "shape": {"choice": ["a", "b", "c"]}, "sleep": 0})
    record = start_record(lab)
    add(record, {"x": 0.2, "shape": "a"}, 0.1)
    add(record, {"x": 0.8, "shape": "b"}, 0.2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.x.uniform=[0, 0.5]", r"\[0, 1\] -> \[0, 0.5\]\n  That leaves trial 1 outside"),
        ("params.shape.choice=[b, c, d]", "That leaves trial 0 outside"),
        ("params.sleep=1", r"params.sleep: 0 -> 1\n  That leaves trials 0 and 1"),
        ("params.ballast={int: [0, 9]}", "params.ballast: not set"),
        ("budget.epochs=2", "budget.epochs: 3 -> 2"),
    ],
)
def test_a_change_that_loses_a_trial_is_refused_with_the_remedy(lab, tried, override, message):
    before = lab.status()
    with pytest.raises(InputError, match=f"(?s){message}.*search.warm_start=toy"):
        resume(lab, override)
    assert lab.status() == before


def test_what_no_trial_used_can_be_removed(lab, tried):
    resume(lab, "params.x.uniform=[0.1, 0.9]", "params.shape.choice=[a, b]")
    (change,) = lab.status()["space_changes"]
    assert change["differences"] == [
        "params.x.uniform: [0, 1] -> [0.1, 0.9]",
        'params.shape.choice: ["a", "b", "c"] -> ["a", "b"]',
    ]


def test_overrides_last_until_they_are_given_again_or_the_file_is_edited(lab, tried):
    wider, told = "params.x.uniform=[0, 2]", []
    add(resume(lab, wider, "budget.trials=9", "resources.cpus=2"), {"x": 1.5, "shape": "a"}, 0.3)
    space = resume(lab, "resources={cpus: 3}", tell=told.append).space
    assert told == [f"The overrides of the last run still apply: '{wider}' budget.trials=9"]
    assert (space.params["x"], space.trials, space.resources.cpus) == ({"uniform": [0, 2]}, 9, 3)

    lab.file.write_text(lab.file.read_text().replace("trials: 6", "trials: 7"))
    space = resume(lab, tell=told.append).space
    assert "now decides in place of: budget.trials=9" in told[1]
    assert (space.params["x"], space.trials, space.resources.cpus) == ({"uniform": [0, 2]}, 7, 3)


def test_a_remembered_path_holds_in_another_working_folder(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    add(resume(lab, "code=[mine]"), {"x": 0.5}, 0.3)
    monkeypatch.chdir(lab.faults)
    assert resume(lab).space.code == [str(p) for p in (lab.folder / "mine", lab.folder, lab.faults)]
    assert lab.record().header.overrides["code"]["value"] == [str(lab.folder / "mine")]


def test_a_job_gets_the_remembered_overrides_and_leaves_its_own(lab, tried):
    def submit(*overrides):
        given = parse_overrides(overrides)
        space = load_space(lab.file, given)
        pack(space, lab.faults)
        (lab.faults / SUBMITTED).write_text(as_submitted(lab.file, given, space))
        return resume(lab, file=lab.faults / SPACE_FILE).space.budget

    resume(lab, "budget.trials=80", "budget.hours=2")
    budget = submit("budget.trials=6", "budget.timeout_minutes=5")
    assert (budget.trials, budget.hours, budget.timeout_minutes) == (6, 2, 5)
    assert submit() == resume(lab).space.budget == budget


def test_a_remembered_secret_is_not_shown(lab):
    add(resume(lab, "data.log=https://me:hunter2@host/log"), {"x": 0.5}, 0.3)
    with pytest.raises(InputError, match=r"This run has: data\.log=https://host/log") as refusal:
        resume(lab, "budget.epochs=9", tell=(told := []).append)
    assert "hunter2" not in f"{told} {refusal.value}"


def test_an_override_under_which_nothing_trained_is_forgotten(lab):
    resume(lab, "params.x=7")
    assert resume(lab).space.params["x"] == UNIT


def test_an_override_that_the_record_lacks_is_asked_for(lab, tried):
    add(record := resume(lab, "params.x.uniform=[0, 2]"), {"x": 1.5, "shape": "a"}, 0.3)
    record.update(overrides={})
    with pytest.raises(InputError, match="give that override again"):
        resume(lab)


def test_the_trials_that_format_2_pruned_are_given_up_in_the_record(lab, tried):
    pruned = lab.home / "sweeps/toy/pruned.json"
    pruned.write_text('{"budget": [6, null, null, 0], "trials": [0, 7]}')
    resume(lab)
    record = lab.record()
    assert [record.is_given_up(trial) for trial in record.trials] == [True, False]
    assert not pruned.exists()
    assert not resume(lab, "budget.trials=7").is_given_up(record.trials[0])
