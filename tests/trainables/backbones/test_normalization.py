"""Each backbone of both pipelines gets the normalisation of its weights file, up to its export."""

import json
from dataclasses import replace

import pytest
import timm
from safetensors.torch import load_file, save_file

from tests.trainables.reports.tiny import PATCHES, tiny
from tests.trainables.segmentation.scenes import FROZEN, context_of, pipeline_of, write_scenes
from trocar_trainables import InputError
from trocar_trainables.backbones.normalization import settle_normalization

IMAGENET = [0.485, 0.456, 0.406, 0.229, 0.224, 0.225]
TIMMS = [0.5] * 6
OWN = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
OWN_VALUES = OWN["mean"] + OWN["std"]
KEYS = {
    "fine-tuned": "params",
    "frozen": "params",
    "patches": "params.regions",
    "boxes": "params.extractor",
}


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return context_of(write_scenes(tmp_path_factory.mktemp("normalization") / "data"))


@pytest.fixture
def exported(context, tmp_path_factory):
    """Gives the mean and the standard deviation in an export. All calls share one cache."""
    context = replace(context, cache=tmp_path_factory.mktemp("cache"))

    def exported(kind, **given):
        if kind == "patches":
            pipeline = tiny(context.cache, regions=PATCHES | given)
        elif kind == "boxes":
            pipeline = tiny(context.cache, extractor={"method": "frozen"} | given)
        else:
            pipeline = pipeline_of(context, **(FROZEN if kind == "frozen" else {}) | given)
        pipeline.export(folder := tmp_path_factory.mktemp("export"))
        (file,) = folder.rglob("[ew]*.safetensors")
        state = {key.removeprefix("backbone."): each for key, each in load_file(file).items()}
        return pytest.approx(state["mean"].flatten().tolist() + state["std"].flatten().tolist())

    return exported


def weights_file(path, backbone="test_resnet"):
    save_file(timm.create_model(backbone).state_dict(), path)
    return path


@pytest.mark.parametrize("kind", KEYS)
def test_a_file_gets_the_setting_or_else_its_configs_or_else_is_refused(kind, exported, tmp_path):
    backbone = "test_vit" if kind in ("frozen", "patches") else "test_resnet"
    file = weights_file(tmp_path / "dino.safetensors", backbone)
    with pytest.raises(InputError, match=rf"Set {KEYS[kind]}\.normalization to imagenet"):
        exported(kind, weights=file)
    assert exported(kind, weights=file, normalization="timm") == TIMMS
    config = {"architecture": backbone, "pretrained_cfg": OWN}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert exported(kind, weights=file) == OWN_VALUES
    assert exported(kind, weights=file, normalization="imagenet") == IMAGENET


def test_a_config_counts_only_if_it_is_surely_the_files(exported, tmp_path):
    published = weights_file(tmp_path / "model.safetensors")
    other = weights_file(tmp_path / "mine.safetensors")
    preprocessor = {"image_mean": OWN["mean"], "image_std": OWN["std"]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    disagreeing = {"mean": TIMMS[:3], "std": TIMMS[3:]}
    for unrelated in ("[", "[]", json.dumps({"architecture": "resnet18"} | disagreeing)):
        (tmp_path / "config.json").write_text(unrelated)
        assert exported("fine-tuned", weights=published) == OWN_VALUES
    with pytest.raises(InputError, match="does not say"):
        exported("fine-tuned", weights=other)
    (tmp_path / "config.json").write_text(json.dumps(disagreeing))
    with pytest.raises(InputError, match="disagree"):
        exported("fine-tuned", weights=published)


def test_the_papers_moco_weights_are_known_by_their_name(tmp_path):
    (file := tmp_path / "moco_v2_800ep_pretrain.pth.tar").touch()
    found = settle_normalization(None, "resnet50", file, "params")
    assert [*found.mean, *found.std] == IMAGENET
