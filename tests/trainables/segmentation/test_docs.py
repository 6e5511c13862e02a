"""The manual's table of components says what the code does."""

import yaml

from tests.programs import REPOSITORY
from trocar_trainables.segmentation.params import Head
from trocar_trainables.segmentation.training.losses import Loss
from trocar_trainables.segmentation.training.optimizers import Optimizer
from trocar_trainables.segmentation.training.samplers import Sampler
from trocar_trainables.segmentation.training.schedules import Schedule
from trocar_trainables.settings import options_model


def table(page, header):
    text = (REPOSITORY / "docs" / page).read_text("utf-8")
    lines = text[text.index(header) :].split("\n\n")[0].splitlines()[2:]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]


def test_components():
    rows = table("segmentation.md", "| Key | Name |")
    documented = {(kind, name): yaml.safe_load(f"{{{options}}}") for kind, name, options, _ in rows}
    assert documented == {
        (component.kind, name): {
            option: "required"
            if field.is_required()
            else []
            if field.default == ()
            else field.default
            for option, field in options_model(target, component.supplied).model_fields.items()
        }
        for component in (Head, Loss, Sampler, Optimizer, Schedule)
        for name, target in component.built_in.items()
    }
