import math

import pytest
import timm
import torch

from tests.trainables.segmentation.scenes import pipeline_of
from trocar_trainables.segmentation.training.optimizers import layers
from trocar_trainables.segmentation.training.trainer import Average


def test_a_transformers_layers_are_its_embedding_and_its_blocks():
    model = timm.create_model("test_vit", features_only=True)
    found = layers(model)
    assert len(found) == 7
    assert set(found[0]) == {
        model.model.cls_token,
        model.model.pos_embed,
        *model.model.patch_embed.parameters(),
    }
    assert set(found[3]) == set(model.model.blocks[2].parameters())


def test_each_layer_gets_its_rate_at_each_step_and_only_weights_decay(context):
    settings = {"backbone_rate": 0.1, "layer_decay": 0.5, "weight_decay": 0.05, "warmup": 1}
    pipeline = pipeline_of(
        context,
        backbone="test_vit",
        optimizer="adamw",
        schedule="cosine",
        sampler="uniform",
        **settings,
    )
    optimizer, network, steps = pipeline._trainer._optimizer, pipeline.network, []
    optimizer.register_step_pre_hook(
        lambda *_: steps.append(
            {p: (g["lr"], g["weight_decay"]) for g in optimizer.param_groups for p in g["params"]}
        )
    )
    pipeline.step()
    head, blocks = network.head.classifier, network.backbone.model.model.blocks
    # Two steps make an epoch, of eight.
    second = 0.01 * (1 + math.cos(math.pi / 16)) / 2
    assert [step[head.weight][0] for step in steps] == pytest.approx([0.005, second])
    assert steps[0][head.bias] == (0.005, 0)
    assert steps[0][blocks[5].mlp.fc1.weight] == pytest.approx((0.0005, 0.05))
    assert steps[0][blocks[3].norm1.weight] == pytest.approx((0.000125, 0))
    assert steps[0][network.backbone.model.model.pos_embed] == pytest.approx((0.0005 / 64, 0))


def test_frozen_layers_keep_their_weights_and_statistics(context):
    pipeline = pipeline_of(context, freeze=0.5)
    before = {
        key: each.clone() for key, each in pipeline.network.backbone.model.state_dict().items()
    }
    pipeline.step()
    after = pipeline.network.backbone.model.state_dict()
    changed = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert {"layer3", "layer4"} <= changed
    assert not {"conv1", "bn1", "layer1"} & changed


def test_the_average_follows_the_network():
    network = torch.nn.BatchNorm1d(1)
    average = Average(network, 0.15)
    for value, expected in ((11, 1 + 0.9 * 10), (30, 10 + 0.85 * 20)):
        network.weight.data.fill_(value)
        network.running_var.fill_(value)
        average.update()
        assert average.network.weight.item() == pytest.approx(expected)
        assert average.network.running_var.item() == pytest.approx(expected)
