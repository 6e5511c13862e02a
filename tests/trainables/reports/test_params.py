import re

import pytest
import yaml
from pydantic import ValidationError

from tests.programs import REPOSITORY
from trocar_trainables.reports.params import Captioning, Extractor
from trocar_trainables.reports.pipeline import Reports

MANUAL = REPOSITORY / "docs/reports.md"


def flatten(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_the_manual_lists_every_parameter_with_its_default():
    rows = re.findall(r"^\| `(\w+\.[\w.]+)` \| `(.+?)` \|", MANUAL.read_text("utf-8"), re.MULTILINE)
    documented = {name: yaml.safe_load(default) for name, default in rows}
    defaults = Reports.Params().model_dump(mode="json", exclude={"cpu_precision"})
    assert documented == dict(flatten(defaults))


@pytest.mark.parametrize(
    "settings",
    [
        Reports.Params(),
        Reports.Params(
            extractor={"weights": "a.pth", "cbs": False}, captioner={"architecture": "xlan"}
        ),
        Reports.Data(format="synthetic"),
        Reports.Data(
            root="r", source={"train": [1], "val": ["b"]}, target={"train": [1], "val": [2]}
        ),
    ],
)
def test_settings_survive_json(settings):
    assert type(settings).model_validate(settings.model_dump(mode="json")) == settings


def test_defaults_follow_the_choice_of_network():
    assert Captioning(architecture="xlan", layers=2).width == 1024
    assert Extractor(weights="imagenet").architecture == {
        "backbone": "resnet18.tv_in1k",
        "small_stem": False,
        "cbs": True,
        "normalize": True,
    }
    assert not Extractor(backbone="convnext_tiny").architecture["small_stem"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"extractor": {"backbone": "resnet188"}}, "did you mean 'resnet18'"),
        ({"extractor": {"backbone": "hf-hub:timm/resnet18"}}, "timm has no model"),
        ({"extractor": {"backbone": "resnet18.nonesuch"}}, "timm has no weights"),
        ({"extractor": {"weights": "imagenet", "stem": "small"}}, "stem: standard"),
        ({"regions": {"backbone": "resnet18"}}, "Add `name: patches`"),
        ({"captioner": {"width": 100}}, "multiple of heads"),
        ({"captioner": {"cbs": {"decai": 0.5}}}, "did you mean 'decay'"),
    ],
)
def test_bad_parameters_are_refused_with_a_remedy(given, cause):
    with pytest.raises(ValidationError, match=cause):
        Reports.Params.model_validate(given)
