import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from trocar_trainables.segmentation.training.augment import Augmentation, augment
from trocar_trainables.training import colors

OFF = {"flip": 0, "blur": 0, "brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}
IMAGES = torch.rand(3, 3, 8, 10, generator=torch.Generator().manual_seed(0))
IMAGES[:, :, 0] = 0.5  # Grey has no hue.


@pytest.mark.parametrize("kind", ["brightness", "contrast", "saturation", "hue"])
def test_jitter_matches_torchvision_frame_by_frame(kind):
    amounts = [-0.05, 0.02, 0.4] if kind == "hue" else [0.67, 1.0, 1.5]
    batched = getattr(colors, f"adjust_{kind}")(IMAGES, torch.tensor(amounts).view(3, 1, 1, 1))
    expected = torch.stack([*map(getattr(functional, f"adjust_{kind}"), IMAGES, amounts)])
    torch.testing.assert_close(batched, expected)


def copies(**settings):
    images = IMAGES[:1].repeat(32, 1, 1, 1)
    labels = (images[:, 0] > 0.5).byte()
    return augment(images, labels, Augmentation(**OFF | settings), np.random.default_rng(0))


def test_labels_flip_with_their_frames():
    images, labels = copies(flip=0.5)
    assert torch.equal(labels, (images[:, 0] > 0.5).byte())
    assert len(images.unique(dim=0)) == 2


@pytest.mark.parametrize(("settings", "kinds"), [({}, 1), ({"blur": 0.7}, 4), ({"hue": 0.05}, 32)])
def test_each_frame_has_its_own_draw(settings, kinds):
    assert len(copies(**settings)[0].unique(dim=0)) == kinds


@pytest.mark.parametrize("settings", [{"scale": 2}, {"crop": 0.5}, {"rotation": 45}], ids=str)
def test_labels_move_with_their_frames(settings):
    labels = torch.ones(16, 40, 60, dtype=torch.uint8)
    labels[:, 10:30, 20:50] = 2
    images = (labels / 2)[:, None].repeat(1, 3, 1, 1)
    moved, truth = augment(images, labels, Augmentation(**OFF | settings), np.random.default_rng(0))
    assert len(truth.unique(dim=0)) > 12
    assert ((moved[:, 0] * 2).round() == truth.where(truth != 255, 0)).float().mean() > 0.97
    assert (truth == 255).any() == ("crop" not in settings)


def test_turning_a_wide_frame_keeps_a_circle_round():
    rows, columns = torch.meshgrid(torch.arange(41.0), torch.arange(81.0), indexing="ij")
    circle = ((rows - 20).hypot(columns - 40) < 15).byte().expand(8, -1, -1)
    settings = Augmentation(**OFF, rotation=90)
    _, turned = augment(torch.zeros(8, 3, 41, 81), circle, settings, np.random.default_rng(0))
    assert ((turned == 1) != circle).float().mean() < 0.015
