import functools

import pytest
import torch
from pydantic import BaseModel

from trocar_trainables import Context, InputError
from trocar_trainables.pipeline import BUILT_IN, Capabilities, find_pipeline, pipeline_module


class Sweepable:
    Params = metrics = None

    def step(self): ...
    def save(self, directory): ...
    def load(self, directory): ...


def can(*bases, **members):
    return Capabilities.of(type("Mine", bases or (Sweepable,), members | {"__module__": __name__}))


EXPORTING = {
    "export": lambda self, directory: None,
    "evaluate": classmethod(lambda cls, export, context, split: None),
}
PROMOTING = ["promote", "evaluate"]
ENSEMBLE = {"ensemble": classmethod(lambda cls, exports, directory: None)}
PREDICT = {"predict": classmethod(lambda cls, export, source, out: [])}


@pytest.mark.parametrize(
    ("members", "abilities"),
    [
        ({}, []),
        ({"Data": type("Data", (BaseModel,), {})}, []),
        ({"inspect": classmethod(lambda cls, data, cache: None)}, ["check its data"]),
        ({"inspect": functools.partial(lambda data, cache, x: None, x=1)}, ["check its data"]),
        ({"inspect": type("F", (), {"__call__": lambda _, a, b: None})()}, ["check its data"]),
        ({"check_params": classmethod(lambda cls, params: None)}, []),
        ({"list_videos": classmethod(lambda cls, data, cache: [])}, []),
        ({"disk_use": classmethod(lambda cls, params, context: None)}, ["estimate its disk use"]),
        ({"illustrate": lambda self, directory: None}, ["illustrate"]),
        ({"save_later": lambda self, directory: None, "save": Sweepable.save}, []),
        ({"deal_folds": classmethod(lambda cls, context, count: [])}, ["cross-validate"]),
        ({"max_gpus": 0.5, "metrics_version": 2, "stage_params": [("a", "b"), ["c"]]}, []),
        ({"exclusive_metrics": {"a"}, "class_metrics": ["b/*"], "required_files": ("c",)}, []),
        ({"machine_params": ("a",), "ensemble_by": "b"}, []),
        (EXPORTING, PROMOTING),
        (EXPORTING | PREDICT, [*PROMOTING, "predict"]),
        (EXPORTING | ENSEMBLE, PROMOTING),
        (EXPORTING | ENSEMBLE | {"ensemble_by": "head"}, [*PROMOTING, "ensemble"]),
        (
            EXPORTING | {"to_onnx": classmethod(lambda cls, export, file: None)},
            [*PROMOTING, "export to ONNX"],
        ),
    ],
)
def test_each_documented_member_counts_without_the_others(members, abilities):
    own = type("Own", (Sweepable,), members)
    for pipeline in (own, type("Heir", (own,), {})):
        found = Capabilities.of(pipeline)
        assert found.abilities() == ["sweep", *abilities]
        assert found.notes("x") == []
        parts = (found, found.checking, found.exporting)
        for name in members.keys() - {"save"}:
            assert getattr(pipeline, name) in [getattr(part, name, None) for part in parts]


@pytest.mark.parametrize(
    "predict",
    [
        staticmethod(lambda export, source, out: "ran"),
        staticmethod(functools.partial(lambda size, export, source, out: "ran", 3)),
        classmethod(lambda cls, model, path, folder, quality=3: "ran"),
        classmethod(lambda cls, *arguments, **options: "ran"),
        classmethod(torch.no_grad()(lambda cls, export, source, out, masks=False: "ran")),
        classmethod(lambda cls, export, source, out: "ran").__get__(None, Sweepable),
        lambda export, source, out: "ran",
    ],
)
def test_a_class_method_may_be_written_in_any_way_that_can_be_called(predict):
    assert can(**EXPORTING, predict=predict).exporting.predict(1, 2, 3) == "ran"


def test_predict_may_require_only_what_trocar_gives():
    assert can(**EXPORTING, predict=staticmethod(lambda a, b, c, device: [])).exporting.predict
    assert not can(**EXPORTING, predict=staticmethod(lambda a, b, c, size: [])).exporting.predict


@pytest.mark.parametrize(
    "members",
    [
        {"inspect": lambda self, batch: None},
        {"inspect": torch.no_grad()(lambda self, batch: None)},
        {"inspect": lambda *arguments, **options: None},
        {"inspect": torch.nn.Identity()},
        {"inspect": True},
        {"evaluate": lambda self: None},
        {"evaluate": lambda self, loader, device: None},
        {"evaluate": functools.cached_property(lambda self: None)},
        {"export": lambda self: None},
        {"export": staticmethod(lambda model, path: None)},
        {"predict": lambda self, images, boxes: None},
        {"illustrate": lambda self: None},
        {"illustrate": property(lambda self: None)},
        {"deal_folds": lambda self, count: None},
        {"Data": torch.utils.data.Dataset},
        {"Data": "frames/"},
        {"class_metrics": lambda self: {}},
        {"stage_params": [64, 128]},
        {"max_gpus": property(lambda self: 1)},
    ],
)
def test_an_ordinary_member_that_shares_a_name_is_passed_over(members):
    found, (name,) = can(Sweepable, torch.nn.Module, **members), members
    assert found.abilities() == ["sweep"]
    assert vars(found) | {"unused": []} == vars(can())
    (note,) = found.notes("x")
    assert note.startswith(f"The `{name}` of x is passed over, since it is not a")


def test_exporting_is_present_only_when_whole():
    found = can(**EXPORTING | PREDICT | {"evaluate": lambda self: None})
    assert (found.exporting, found.abilities()) == (None, ["sweep"])
    with pytest.raises(InputError) as refusal:
        found.require_exporting("x")
    assert str(refusal.value) == (
        "the pipeline x cannot do this: it has no evaluate. The `evaluate` of x is passed over, "
        "since it is not a class method `evaluate(cls, export, context, split)`."
    )


def test_a_misspelt_member_is_named():
    found = can(export=EXPORTING["export"], evalaute=EXPORTING["evaluate"], DATA=1, _private=1)
    assert found.notes("x") == [
        "x cannot be promoted: it has no evaluate.",
        "trocar does not use these members of x: `DATA`, `evalaute`.",
    ]


def test_a_subclass_with_its_own_save_does_not_inherit_save_later():
    later = type("Later", (Sweepable,), {"save_later": lambda self, directory: None})
    heir, own = type("Heir", (later,), {}), type("Own", (later,), {"save": Sweepable.save})
    assert Capabilities.of(heir).save_later is later.save_later
    assert Capabilities.of(own).save_later is None


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_pipeline_is_read_as_its_subclasses_are(name):
    built_in = find_pipeline(name)
    assert pipeline_module(name) == built_in.__module__
    abilities = ["sweep", "check its data", "estimate its disk use", "illustrate", *PROMOTING]
    abilities += ["predict", "cross-validate"]
    abilities += ["ensemble", "export to ONNX"] * (name == "segmentation")
    for found in (Capabilities.of(built_in), can(built_in)):
        assert (found.abilities(), found.notes(name)) == (abilities, [])
        assert found.exporting.classes_by_name
        assert found.exporting.identified_by_probe
    assert "illustrate" not in can(built_in, illustrate=None).abilities()
    rewritten = can(built_in, **EXPORTING).exporting
    assert not rewritten.classes_by_name
    assert not rewritten.identified_by_probe


def test_the_objective_string_joins_objectives_and_constraints(tmp_path):
    limits = {"cost": (0, 1), "b": (0, 1)}
    context = Context({}, "cpu", 0, 1, tmp_path, objectives=("a", "b"), constraints=limits)
    assert context.required_metrics == ("a", "b", "cost")
    assert context.objective == "a,b,cost"
