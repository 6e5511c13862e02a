"""Small files laid out as surgical foundation models are published. The real ones were not used."""

import argparse
import re

import numpy as np
import pytest
import timm
import torch
from timm.models.metaformer import StarReLU
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

from tests.trainables.segmentation.scenes import pipeline_of
from trocar_trainables import InputError
from trocar_trainables.backbones import normalization
from trocar_trainables.segmentation import migrations
from trocar_trainables.segmentation.models import assembly
from trocar_trainables.segmentation.models.assembly import build_backbone
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.segmentation.pipeline import Segmentation

TRAINING_STATE = {"args": argparse.Namespace(lr=0.1), "loss": np.float64(0.3), "epoch": 9}


def loaded(name, content, path, normalization="imagenet"):
    torch.save(content, path)
    params = SegmentationParams(
        backbone=name, weights=path, head="segformer", normalization=normalization
    )
    backbone = build_backbone(params, (64, 48))
    assembly.load_backbone(backbone, params)
    return backbone.eval()


def prefixed(prefix, state):
    return {prefix + key: each for key, each in state.items()}


def test_lemonfm_gives_torchvisions_features(tmp_path):
    stages = [(40, 80, 2), (80, 160, 2), (160, 320, 6), (320, None, 2)]
    theirs = ConvNeXt([CNBlockConfig(*stage) for stage in stages], layer_scale=0.5).eval()
    teacher = prefixed("backbone.", theirs.state_dict()) | {"head.mlp.0.weight": torch.zeros(2)}
    student = {key: each * 0 for key, each in teacher.items()}
    content = {"student": student, "teacher": teacher, **TRAINING_STATE}
    backbone = loaded("convnext_atto", content, tmp_path / "lemonfm.pth")
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(
        backbone.model(images)[-1], theirs.features(images), atol=1e-4, rtol=0
    )


def test_selfsupsurg(tmp_path):
    state = timm.create_model("test_resnet", num_classes=0).state_dict()
    model = {"trunk": prefixed("_feature_blocks.", state), "heads": {"0.weight": torch.zeros(2)}}
    content = {"classy_state_dict": {"base_model": {"model": model}, "train": True}}
    backbone = loaded("test_resnet", content, tmp_path / "model.torch")
    torch.testing.assert_close(backbone.model.state_dict(), state)


def test_surgenet_dino_is_fitted_to_another_resolution(tmp_path):
    state = timm.create_model("test_vit", num_classes=0).state_dict()
    state["pos_embed"][:, 1:] = 0.25
    model = loaded("test_vit", state, tmp_path / "dino.pth").model.model
    assert torch.equal(model.blocks[-1].attn.qkv.weight, state["blocks.5.attn.qkv.weight"])
    torch.testing.assert_close(model.pos_embed[:, 1:], torch.full((1, 4 * 3, 64), 0.25))


def test_endovit_gets_its_own_normalisation(tmp_path, monkeypatch):
    for module in (normalization, migrations):
        monkeypatch.setattr(module, "ENDOVIT_BACKBONE", "test_vit")
    state = timm.create_model("test_vit", num_classes=0).state_dict()
    decoder = {"mask_token": torch.zeros(1, 1, 8), "decoder_blocks.0.norm1.weight": torch.zeros(8)}
    content = {"model": state | decoder, **TRAINING_STATE}
    backbone = loaded("test_vit", content, tmp_path / "EndoViT_SPR.pth", None)
    assert torch.equal(backbone.model.model.cls_token, state["cls_token"])
    assert backbone.mean.flatten().tolist() == pytest.approx([0.3464, 0.2280, 0.2228])
    assert backbone.std.flatten().tolist() == pytest.approx([0.2520, 0.2128, 0.2093])

    (tmp_path / "EndoViT").mkdir()
    assert (
        loaded("test_vit", content, tmp_path / "EndoViT/pytorch_model.bin", None).mean[0, 0] < 0.4
    )
    rival = tmp_path / "EndoViT/mae.pth"
    with pytest.raises(InputError, match=r"Set params\.normalization"):
        loaded("test_vit", content, rival, None)
    # A sweep of format 2 keeps what it got for each layout.
    assert torch.equal(loaded("test_vit", content, rival, "timm_or_endovit").mean, backbone.mean)
    assert loaded("test_vit", state, rival, "timm_or_endovit").mean.unique() == 0.5


def test_surgenet_xl_keeps_its_plain_relu_through_resuming_and_export(context, tmp_path):
    def original_name(key):
        key = re.sub(r"stages\.(\d)\.downsample\.norm", r"downsample_layers.\1.pre_norm", key)
        key = re.sub(r"stages\.(\d)\.downsample", r"downsample_layers.\1", key)
        key = key.replace("stem.norm", "stem.post_norm").replace("stem", "downsample_layers.0")
        return key.replace(".blocks.", ".").replace("head.norm", "norm")

    state = timm.create_model("caformer_s18", num_classes=0).state_dict()
    published = {original_name(k): v.squeeze() if "mlp.fc" in k else v for k, v in state.items()}
    path = tmp_path / "surgenet_xl.pth"
    torch.save({k: v for k, v in published.items() if not re.search(r"\.act1?\.", k)}, path)
    params = {"backbone": "caformer_s18", "weights": path, "learning_rate": 1e-12, "freeze": 0.9}
    first = pipeline_of(context, normalization="imagenet", **params)
    score = first.step()["val/miou"]
    assert not any(isinstance(layer, StarReLU) for layer in first.network.modules())
    assert torch.equal(first.network.backbone.model.stem.conv.weight, state["stem.conv.weight"])
    first.save(tmp_path)
    path.unlink()
    resumed = pipeline_of(context, **params)
    resumed.load(tmp_path)
    resumed.export(tmp_path / "export")
    scores = Segmentation.evaluate(tmp_path / "export", context, "val").metrics
    assert scores["val/miou"] == pytest.approx(score, abs=1e-3)
