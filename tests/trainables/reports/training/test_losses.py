import math

import pytest
import torch

from trocar_trainables.reports.params import Captioning, Extractor
from trocar_trainables.reports.training.captioner import Adversary, cover_words, warmup_rate
from trocar_trainables.reports.training.extractor import (
    contrastive_loss,
    incremental_loss,
    random_view,
)


def assert_matches(found, loss, inputs, value, gradient):
    tolerance = {"rtol": found["rtol"], "atol": found["atol"]}
    torch.testing.assert_close(loss, torch.tensor(value), **tolerance)
    torch.testing.assert_close(
        torch.autograd.grad(loss, inputs)[0], torch.tensor(gradient), **tolerance
    )


def by_view(embeddings):
    return torch.cat(embeddings.unbind(1))


def test_supcon_matches_the_authors(golden):
    found = golden("supcon")
    for case in found["cases"]:
        views = torch.tensor(case["embeddings"], requires_grad=True)
        settings = Extractor(supcon_temperature=case["temperature"])
        loss = contrastive_loss(by_view(views), None, torch.tensor(case["labels"]), settings)
        assert_matches(found, loss, views, case["loss"], case["grad"])


def test_contrastive_distillation_matches_the_authors(golden):
    found = golden("supcon")
    for case in found["distillation_cases"]:
        student = torch.tensor(case["student"], requires_grad=True)
        teacher, labels = by_view(torch.tensor(case["teacher"])), torch.tensor(case["labels"])
        loss = contrastive_loss(by_view(student), teacher, labels, Extractor())
        assert_matches(found, loss, student, case["total"], case["grad_total"])


def test_the_incremental_loss_matches_the_authors(golden):
    found = golden("incremental_loss")
    for case in found["cases"]:
        logits, teacher = torch.tensor(case["student_logits"], requires_grad=True), None
        if case["distilled_classes"]:
            teacher = torch.tensor(case["teacher_logits"])[:, : case["distilled_classes"]]
        settings = Extractor(distillation="binary", label_smoothing=case["smoothing"])
        student, labels = logits[:, : case["seen_classes"]], torch.tensor(case["labels"])
        loss = incremental_loss(student, teacher, labels, settings)
        assert_matches(found, loss, logits, case["total"], case["grad_total"])


def test_soft_distillation_by_hand():
    # At temperature 3 the student gives the old classes 1/4 and 3/4, and the teacher 1/2 each.
    student = torch.tensor([[0, 3 * math.log(3), 0]])
    loss = incremental_loss(student, torch.zeros(1, 2), torch.tensor([2]), Extractor())
    assert loss.item() == pytest.approx(math.log(29) - 0.5 * math.log(1 / 4 * 3 / 4) / 2)


def test_the_adversary_reverses_the_gradient_and_ignores_padding():
    torch.manual_seed(0)
    adversary = Adversary(Captioning(adversary="xu", width=8, max_regions=2), levels=1, frames=[])
    encoded = torch.randn(4, 1, 2, 8, requires_grad=True)
    mask = torch.tensor([[True, True], [True, False]] * 2)
    loss = adversary(encoded, mask)
    logits = adversary.classifier((encoded[:, 0] * mask[..., None]).flatten(1))
    plain = -logits.log_softmax(1)[range(4), [0, 0, 1, 1]].sum() / 2
    torch.testing.assert_close(loss, plain)
    reversed_, forward = (torch.autograd.grad(each, encoded)[0] for each in (loss, plain))
    torch.testing.assert_close(reversed_, -0.1 * forward)


@pytest.mark.parametrize("step", [1, 1600, 10_000, 40_000])
def test_the_default_rate_is_the_papers(step):
    rate = warmup_rate(step, Captioning().learning_rate, Captioning().warmup)
    assert rate == pytest.approx(512**-0.5 * min(step**-0.5, step * 10_000**-1.5), rel=1e-3)


def test_one_shot_covers_every_word_with_few_captions():
    assert cover_words(["a b", "a b c", "c", "d", "b d e"]) == [1, 4]


def test_each_crop_gets_its_own_view():
    torch.manual_seed(0)
    crop = torch.rand(3, 4, 4)
    views = random_view(crop.expand(400, -1, -1, -1))
    same, mirrored = (
        ((views - x).abs().amax((1, 2, 3)) < 1e-5).sum() for x in (crop, crop.flip(-1))
    )
    assert 20 < same < 60
    assert 20 < mirrored < 60
    assert len(views.unique(dim=0)) > 290
