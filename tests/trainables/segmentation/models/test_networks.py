import os

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.trainables.segmentation.scenes import pipeline_of
from trocar_trainables import InputError
from trocar_trainables.backbones.pretrained import load_weights, with_weights_tag
from trocar_trainables.segmentation.models import assembly
from trocar_trainables.segmentation.models.assembly import build_network
from trocar_trainables.segmentation.params import SegmentationParams

PAPER_BACKBONES = [
    *(f"resnet{depth}" for depth in (18, 34, 50, 101)),
    *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2"),
]


def network(classes=3, size=(50, 36), **params):
    return build_network(SegmentationParams(**params), classes, size)


def build_backbone(name, stride=None):
    params = SegmentationParams(backbone=name, head="upernet", output_stride=stride)
    return assembly.build_backbone(params, (64, 64))


def load_backbone(backbone, weights):
    assembly.load_backbone(backbone, SegmentationParams(weights=weights, normalization="timm"))


@pytest.mark.parametrize(
    ("head", "backbone", "stride", "counts"),
    [
        ("ocr", "resnet50", 8, (38_859_344, 38_868_578, 38_876_786)),
        ("deeplabv3plus", "resnet50", 8, (40_348_840, 40_351_153, 40_353_209)),
        ("upernet", "resnet34", 32, (50_890_568, 50_895_185, 50_899_289)),
    ],
)
def test_parameter_counts_are_the_papers(head, backbone, stride, counts):
    for classes, count in zip((8, 17, 25), counts, strict=True):
        with torch.device("meta"):
            built = network(classes, head=head, backbone=backbone)
        assert sum(each.numel() for each in built.parameters() if each.requires_grad) == count
        assert built.backbone.layout.strides[-1] == stride


@pytest.mark.parametrize("name", PAPER_BACKBONES)
def test_the_papers_backbones_dilate_and_start_from_torchvisions_weights(name):
    assert with_weights_tag(name) == f"{name}.tv_in1k"
    with torch.device("meta"):
        assert build_backbone(name, 16).layout.strides == [4, 8, 16, 16]


@pytest.mark.parametrize(
    ("backbone", "head"),
    [
        ("convnext_atto", "ocr"),
        ("convnext_atto", "upernet"),
        ("hrnet_w18_small", "hrnetv2"),
        ("hrnet_w18_small", "deeplabv3plus"),
        ("test_vit", "upernet"),
        ("swin_tiny_patch4_window7_224", "hrnetv2"),
    ],
)
def test_other_timm_families_train_at_any_size(backbone, head):
    built = network(backbone=backbone, head={"name": head, "width": 8})
    logits = built(torch.rand(2, 3, 36, 50))[0]
    assert logits.shape == (2, 3, 36, 50)
    logits.square().mean().backward()
    assert next(built.backbone.parameters()).grad.any()


def test_a_transformer_sees_every_pixel_and_gives_its_head_a_pyramid():
    built = network(backbone="vit_small_patch14_dinov2", head="segformer", size=(64, 36))
    assert built.layout.options["out_indices"] == [2, 5, 8, 11]
    images, sizes = torch.rand(2, 3, 36, 64, requires_grad=True), []
    built.head.register_forward_pre_hook(
        lambda _, given: sizes.extend(m.shape[2:] for m in given[0])
    )
    built(images)[0].square().sum().backward()
    assert images.grad.abs().sum((0, 1)).all()
    assert sizes == [(12, 20), (6, 10), (3, 5), (2, 3)]


def test_labels_are_taken_where_the_heads_pixels_lie():
    built = network(backbone="test_resnet", size=(56, 32))
    labels = torch.arange(56).expand(1, 32, -1)
    taken = built.labels_at(torch.empty(1, 3, 8, 16), labels, 255)
    assert taken[0, 0].tolist() == [255, *range(2, 56, 4), 255]


def test_hrnet_gives_its_four_branches_and_refuses_dilation():
    with torch.device("meta"):
        assert build_backbone("hrnet_w48").layout.channels == [48, 96, 192, 384]
        with pytest.raises(InputError, match="output stride 8"):
            build_backbone("hrnet_w18_small", 8)


@pytest.mark.parametrize("form", ["moco", "plain", "safetensors"])
def test_a_weights_file_is_where_training_starts(context, tmp_path, form):
    state = timm.create_model("test_resnet").state_dict()
    path = tmp_path / f"weights.{form}"
    if form == "moco":
        query = {f"module.encoder_q.{key}": each for key, each in state.items()}
        query["module.encoder_q.fc.2.weight"] = torch.zeros(128, 96)
        momentum = {f"module.encoder_k.{key}": each * 0 for key, each in state.items()}
        torch.save({"epoch": 800, "arch": "resnet", "state_dict": query | momentum}, path)
    else:
        (save_file if form == "safetensors" else torch.save)(state, path)
    pipeline = pipeline_of(
        context, weights=str(path), normalization="imagenet", learning_rate=1e-12
    )
    pipeline.step()
    for key, each in pipeline.network.backbone.model.named_parameters():
        torch.testing.assert_close(each, state[key])


def test_cached_imagenet_weights_load_without_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    backbone = build_backbone("test_resnet", 8)
    with pytest.raises(InputError, match="cannot get ImageNet weights"):
        load_backbone(backbone, "imagenet")
    repository = tmp_path / "models--timm--test_resnet.r160_in1k"
    for folder in ("refs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True, exist_ok=True)
    (repository / "refs/main").write_text("abc")
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, repository / "snapshots/abc/model.safetensors")
    load_backbone(backbone, "imagenet")
    assert all(torch.equal(each, state[key]) for key, each in backbone.model.state_dict().items())


def test_a_convnext_classifier_loads_although_timm_renames_its_layers(tmp_path):
    classifier = timm.create_model("test_convnext")
    torch.save({"model": classifier.state_dict()}, tmp_path / "convnext.pt")
    backbone = build_backbone("test_convnext")
    load_backbone(backbone, tmp_path / "convnext.pt")
    assert torch.equal(backbone.model.stem_0.weight, classifier.stem[0].weight)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "repvit_m0_9"])
def test_a_whole_classifier_fits_the_backbone_of_either_pipeline(tmp_path, name):
    classifier = timm.create_model(name)
    torch.save(classifier.state_dict(), tmp_path / "whole.pt")
    for options in ({"features_only": True}, {"num_classes": 0}):
        backbone = timm.create_model(name, **options)
        load_weights(backbone, name, tmp_path / "whole.pt", **options)
        assert torch.equal(next(backbone.parameters()), next(classifier.parameters()))


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_weights_that_do_not_fit_are_errors(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    files = {
        "is missing": {key: each for key, each in state.items() if "layer3" not in key},
        "is of another shape": state | {"layer1.0.conv1.weight": torch.zeros(1)},
        "is left over": state | {"layer1.5.conv1.weight": torch.zeros(1)},
        "plain tensors": state | {"trap": Trap(tmp_path / "sprung")},
    }
    backbone = build_backbone("test_resnet")
    path = tmp_path / "weights.pth"
    with pytest.raises(InputError, match="no such file"):
        load_backbone(backbone, path)
    for cause, content in files.items():
        torch.save(content, path)
        with pytest.raises(InputError, match=rf"weights\.pth: .*{cause}"):
            load_backbone(backbone, path)
    assert not (tmp_path / "sprung").exists()
    for damaged in (path.read_bytes()[:5000], b"", b"hello"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="not a whole file"):
            load_backbone(backbone, path)
