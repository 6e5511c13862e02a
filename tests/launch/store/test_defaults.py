"""A sweep of format 2 goes on training as it began."""

import optuna
import pytest

import trocar
from trocar.store.record import Record
from trocar_spaces import load_space

FILE = {"weights": "/weights/dino.pth"}


def params_of_trial(space, params, began_as):
    given = load_space(space).model_copy(update={"params": params})
    record = Record.create(optuna.storages.InMemoryStorage(), given)
    record.update(began_as=began_as)
    return given.resolve(record.recipe(record.add_trial({}, 1), None).params)


@pytest.mark.parametrize(
    ("given", "former"),
    [
        (FILE, "timm_or_endovit"),
        (FILE | {"normalization": None}, "timm_or_endovit"),
        ({"normalization": "imagenet"}, "imagenet"),
    ],
)
def test_segmentation_keeps_its_normalisation(given, former):
    assert params_of_trial("demo", given, 2)["normalization"] == former
    assert params_of_trial("demo", given, 3)["normalization"] == given.get("normalization")


@pytest.mark.parametrize(
    ("given", "patches", "limit"),
    [
        ({"extractor": FILE}, None, 6),
        ({"regions": "patches", "captioner": {"max_regions": 3}}, "timm", 3),
        ({"regions": {"name": "patches", **FILE}}, "timm", 6),
    ],
)
def test_reports_keep_their_normalisation_and_their_limit_on_boxes(given, patches, limit):
    params = params_of_trial("demo-reports", given, 2)
    assert params["extractor"]["normalization"] == "timm"
    assert params["regions"]["normalization"] == patches
    captioner = params["captioner"]
    assert (captioner["max_regions"], captioner["drop_regions"]) == (limit, True)


def test_train_carries_on_in_the_folder_of_format_2(tmp_path):
    """The folder's name is the one that ef785c4 gives this training."""
    (folder := tmp_path / "trainings/demo-reports-ba4d758b").mkdir(parents=True)
    params = {
        "cpu_precision": "fp32",
        "regions": {"name": "patches", "backbone": "test_vit", "weights": "none"},
        "captioner": {"width": 16, "epochs": 1},
    }
    overrides = {"budget.epochs": 1, "data.synthetic_frames": 2, "params": params}
    assert trocar.train("demo-reports", overrides, home=tmp_path)["checkpoint"].parent == folder
