import pytest
import torch
import torch.nn.functional as F

from benchmarks.plain_recipe.segmentation import sorted_lovasz
from trocar_trainables import InputError
from trocar_trainables.segmentation.training.losses import OHEM, CrossEntropy, Dice, Loss, Lovasz

PIXELS = {"a": 60, "b": 30, "c": 9, "d": 1, "e": 0}


def run(loss, logits, labels):
    logits = torch.as_tensor(logits).clone().requires_grad_()
    value = loss(logits, torch.as_tensor(labels))
    value.backward()
    return value.item(), logits.grad


def random_batch(confidence=2.0):
    generator = torch.Generator().manual_seed(0)
    shares = torch.tensor([60, 30, 9, 1, 0.0])
    labels = shares.multinomial(4 * 64 * 96, True, generator=generator).view(4, 64, 96)
    logits = 2 * torch.randn(4, 5, 64, 96, generator=generator)
    logits += confidence * F.one_hot(labels, 5).movedim(-1, 1)
    labels[:, :3] = 255
    return logits, labels


def test_lovasz_matches_golden(golden):
    for case in golden("lovasz")["cases"]:
        expected = torch.tensor(case["grad"])
        value, gradient = run(sorted_lovasz, case["logits"], case["labels"])
        assert value == pytest.approx(case["loss"], abs=1e-6)
        torch.testing.assert_close(gradient, expected, atol=1e-6, rtol=0)
        # With a few dozen pixels, two that share a bin move the gradient visibly.
        value, gradient = run(Lovasz(), case["logits"], case["labels"])
        assert value == pytest.approx(case["loss"], abs=1e-5)
        assert (gradient - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("confidence", [0, 4, 10])
def test_binned_lovasz_matches_the_sorted_one(confidence):
    logits, labels = random_batch(confidence)
    value, gradient = run(Lovasz(), logits, labels)
    exact_value, exact_gradient = run(sorted_lovasz, logits.double(), labels)
    assert value == pytest.approx(exact_value, abs=1e-5)
    assert (gradient - exact_gradient).norm() < 5e-3 * exact_gradient.norm()


def test_ohem_matches_golden(golden):
    for case in golden("ohem")["cases"]:
        share = min(case["min_kept"] / torch.tensor(case["labels"]).numel(), 1)
        value, gradient = run(OHEM(case["thresh"], share), case["logits"], case["labels"])
        assert value == pytest.approx(case["loss"], abs=1e-6)
        torch.testing.assert_close(gradient, torch.tensor(case["grad"]), atol=1e-6, rtol=0)


def test_cross_entropy_smooths_labels():
    logits, labels = random_batch()
    expected = F.cross_entropy(logits, labels, ignore_index=255, label_smoothing=0.1)
    torch.testing.assert_close(CrossEntropy(PIXELS, 0.1)(logits, labels), expected)


def test_a_sum_weighs_its_terms():
    logits, labels = random_batch()
    terms = [{"loss": "lovasz"}, {"loss": {"name": "ohem", "threshold": 0.4}, "weight": 0.5}]
    expected = Lovasz()(logits, labels) + 0.5 * OHEM(0.4)(logits, labels)
    torch.testing.assert_close(Loss.of("sum", terms=terms).create(PIXELS)(logits, labels), expected)


@pytest.mark.parametrize(
    "loss", [CrossEntropy(PIXELS, 0.1), OHEM(), Lovasz(), Dice(0), CrossEntropy(PIXELS, balance=1)]
)
def test_no_labelled_pixel_gives_zero_and_nan_logits_give_nan(loss):
    logits, labels = random_batch()
    value, gradient = run(loss, logits, torch.full_like(labels, 255))
    assert value == 0
    assert not gradient.any()
    assert loss(logits * torch.nan, labels).isnan()


def test_dice_by_hand():
    logits = torch.tensor([[0.5, 0.25, 0.9], [0.25, 0.5, 0.05], [0.25, 0.25, 0.05]]).log()
    # The third pixel is ignored, and the third class is not in the labels.
    value = Dice(smoothing=0)(logits.view(1, 3, 1, 3), torch.tensor([[[0, 1, 255]]]))
    assert value.item() == pytest.approx(1 - 2 * 0.5 / (0.75 + 1))


def test_class_weights_follow_frequency_and_names():
    logits, labels = random_batch()
    loss = CrossEntropy(PIXELS, balance=0.5, class_weights={"b": 3})
    weights = torch.tensor([0.6**-0.5, 3 * 0.3**-0.5, 0.09**-0.5, 10, 1])
    expected = F.cross_entropy(logits, labels, weights, ignore_index=255)
    torch.testing.assert_close(loss(logits, labels), expected)
    with pytest.raises(InputError, match="no class 'bb': did you mean 'b'"):
        CrossEntropy(PIXELS, class_weights={"bb": 3})
