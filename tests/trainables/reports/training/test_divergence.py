import json
import math

import pytest
from safetensors.torch import load_file, save_file

from tests.trainables.reports.tiny import built, tiny
from trocar_trainables.reports.training.captioner import CaptionTraining
from trocar_trainables.reports.training.extractor import IncrementalTraining
from trocar_trainables.runtime.failures import DivergedError

HUGE = 1e30
CASES = {
    "old classes": ("extractor", {"extractor": {"learning_rate": HUGE}}, "extractor's loss"),
    "new classes": ("extractor", {"extractor": {"distillation_weight": HUGE}}, "its epoch 2"),
    "classifier": (
        "features",
        {"extractor": {"method": "frozen", "learning_rate": HUGE, "epochs": 3}},
        "linear classifier's loss",
    ),
    "source": ("captioner", {"captioner": {"learning_rate": HUGE}}, "source captioner's loss"),
    "last update": (
        "captioner",
        {"captioner": {"learning_rate": 1e39, "warmup": 1, "epochs": 1, "batch_size": 99}},
        "captioner stage gave values that are not finite",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_diverged_stage_is_neither_finished_nor_trained_again(case, tmp_path, monkeypatch):
    stage, changes, cause = CASES[case]
    with pytest.raises(DivergedError, match=cause):
        tiny(tmp_path, **changes)
    assert not built(tmp_path, stage)
    for training in (IncrementalTraining, CaptionTraining):
        monkeypatch.delattr(training, "train_epoch")
    with pytest.raises(DivergedError, match=cause):
        tiny(tmp_path, adaptation={"learning_rate": 0.001}, **changes)


def test_a_finished_stage_that_is_not_finite_is_refused(tmp_path):
    """The first release cached such stages."""
    tiny(tmp_path)
    for stage, name in (
        ("captioner", "captioner.safetensors"),
        ("features", "features.json"),
        ("extractor", "encoder.safetensors"),
    ):
        path = built(tmp_path, stage)[0] / name
        if path.suffix == ".json":
            scores = {"scores": {"extractor/brier": math.nan}}
            path.write_text(json.dumps(json.loads(path.read_text()) | scores))
        else:
            save_file({key: tensor / 0 for key, tensor in load_file(path).items()}, path)
        with pytest.raises(DivergedError, match=f"the {stage} stage"):
            tiny(tmp_path)


def test_a_diverged_epoch_of_the_trial_itself_gives_nan(cache):
    assert math.isnan(tiny(cache, adaptation={"learning_rate": HUGE}).step()["val/target/cider"])
