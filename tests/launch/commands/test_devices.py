"""Commands outside Ray, on a machine whose GPU PyTorch sees but cannot use."""

import pytest
import torch

import trocar
from tests.launch.cli.test_cli import invoke
from trocar import InputError
from trocar_trainables.runtime import recipe

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")

TINY = {"budget": {"trials": 1, "epochs": 1}, "params.backbone": "test_resnet"}


@pytest.fixture(scope="module")
def home(new_lab, shared_ray):
    home = new_lab().home
    trocar.sweep("demo", TINY | {"resources.gpus": 0}, home=home)
    return home


def test_gpus_0_leaves_the_gpu_alone_and_a_broken_one_is_done_without(home, monkeypatch, tmp_path):
    def start():
        starts.append(True)
        raise RuntimeError("the driver is too old")

    starts, data = [], next(home.glob("cache/synthetic/*/frames.csv")).parent
    frame = next(data.glob("images/*"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)

    assert trocar.promote("demo", "m", home=home).is_champion
    scores = trocar.evaluate("m", "demo", ["resources.gpus=0"], home=home)
    assert trocar.evaluate("m", data, home=home) == scores
    mask = trocar.predict("m", frame, tmp_path, home=home)[0].read_bytes()
    assert trocar.export("m", tmp_path, home=home).exists()
    assert trocar.train("demo", TINY | {"resources.gpus": 0}, home=home)["epoch"] == 1
    assert not starts

    recipe._gpu_works.cache_clear()
    assert trocar.evaluate("m", "demo", ["resources.gpus=1"], home=home) == scores
    assert starts
    invoke("predict", "m", frame, "--out", tmp_path / "again", "--gpu", "--home", home)
    assert next(tmp_path.glob("again/*.mask.png")).read_bytes() == mask
    assert trocar.train("demo", TINY | {"search.seed": 1}, home=home)["epoch"] == 1
    with pytest.raises(InputError, match="--fps: the pipeline of m has no use"):
        trocar.predict("m", frame, tmp_path, fps=25, home=home)


@pytest.mark.parametrize(
    ("space", "key"), [("demo", "params"), ("demo-reports", "params.extractor")]
)
def test_a_files_normalisation_is_asked_for_before_a_trial_starts(home, space, key, tmp_path):
    (tmp_path / "dino.pth").touch()
    overrides = {"name": "asking", f"{key}.weights": {"choice": ["none", f"{tmp_path}/dino.pth"]}}
    for command in (trocar.sweep, trocar.check):
        with pytest.raises(InputError, match=rf"Set {key}\.normalization"):
            command(space, overrides, home=home)
