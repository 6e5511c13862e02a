import pytest

from trocar_trainables import Context, InputError
from trocar_trainables.pipeline import BUILT_IN, Capabilities, find_pipeline


class Sweepable:
    Params = metrics = None

    def step(self): ...
    def save(self, directory): ...
    def load(self, directory): ...
    def predict_batch(self): ...
    def save_state(self): ...


class Misspelt(Sweepable):
    DATA = None
    stage_parms = ()

    def export(self, directory): ...
    def evalaute(self): ...
    def ilustrate(self): ...


def test_abilities_follow_from_the_members():
    assert Capabilities.of(Sweepable).abilities() == ["sweep"]
    mended = type("Mended", (Misspelt,), {"evaluate": Misspelt.evalaute})
    assert Capabilities.of(mended).abilities() == ["sweep", "promote", "evaluate"]


def test_a_misspelt_member_is_named():
    assert not Capabilities.of(Sweepable).misspelt
    found = Capabilities.of(Misspelt)
    assert found.misspelt == {
        "Data": "DATA",
        "evaluate": "evalaute",
        "illustrate": "ilustrate",
        "stage_params": "stage_parms",
    }
    assert (
        "has `DATA`, which trocar does not use. Did you mean `Data`?"
        in found.spelling_notes("x")[0]
    )
    with pytest.raises(InputError, match=r"it has no evaluate\. Is `evalaute` meant to be"):
        found.require("mine:Misspelt", "export", "evaluate")


def test_a_subclass_with_its_own_save_does_not_inherit_save_later():
    later = type("Later", (Sweepable,), {"save_later": lambda self, directory: None})
    heir, own = type("Heir", (later,), {}), type("Own", (later,), {"save": Sweepable.save})
    assert Capabilities.of(heir).save_later is later.save_later
    assert Capabilities.of(own).save_later is None


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_pipelines_are_spelt_right(name):
    found = Capabilities.of(find_pipeline(name))
    assert not found.misspelt
    assert {"promote", "predict"} <= set(found.abilities())


def test_the_objective_string_joins_objectives_and_constraints(tmp_path):
    limits = {"cost": (0, 1), "b": (0, 1)}
    context = Context({}, "cpu", 0, 1, tmp_path, objectives=("a", "b"), constraints=limits)
    assert context.required_metrics == ("a", "b", "cost")
    assert context.objective == "a,b,cost"
