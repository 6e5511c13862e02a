import itertools
from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F

from benchmarks.plain_recipe.captioner import plain_beam_search
from trocar_trainables.reports.params import Extractor, Smoothing
from trocar_trainables.reports.portable.captioner import Sizes
from trocar_trainables.reports.portable.encoders import Encoder
from trocar_trainables.reports.portable.generator import ARCHITECTURES, beam_search
from trocar_trainables.reports.portable.smoothing import Blur, set_sigma
from trocar_trainables.reports.portable.transformer import MeshedMemory
from trocar_trainables.reports.portable.vocabulary import BOS, EOS, PAD
from trocar_trainables.reports.training.boxes import undo_zero_init_last

PAPER = Sizes(512, 41, 512, 3, 8, 512, memory_slots=40, dropout=0.1, cbs=True)
SMALL = Sizes(5, 7, 16, 2, 2, 16, memory_slots=3, dropout=0.1, cbs=True)


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.fixture(params=ARCHITECTURES)
def captioner(request):
    torch.manual_seed(1)
    network = ARCHITECTURES[request.param](SMALL).eval()
    set_sigma(network, 1.0)
    # Sharp, varied distributions, under which greedy decoding is often wrong.
    network.embedding.apply(lambda m: [torch.nn.init.normal_(p, std=3) for p in m.parameters()])
    torch.nn.init.normal_(network.output.weight, std=1)
    return network


def regions(frames):
    return 3 * torch.randn(frames, 3, 5), torch.arange(3) <= torch.arange(frames)[:, None] % 3


@pytest.mark.parametrize(("slots", "expected"), [(40, 17_774_592), (0, 17_651_712)])
def test_the_transformer_has_the_papers_size(slots, expected):
    assert count(MeshedMemory(replace(PAPER, memory_slots=slots))) == expected


def test_the_default_extractor_has_the_papers_size_and_blurs_in_17_places():
    encoder = Encoder(**Extractor().architecture)
    assert count(encoder) == 11_168_832
    with torch.profiler.profile() as profile:
        assert encoder.embed(torch.zeros(1, 3, 16, 16, dtype=torch.uint8)).shape == (1, 512)
    assert sum(event.name == "aten::conv2d" for event in profile.events()) == 20 + 17


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            (name, {"zero_init_last": False})
            for name in ("test_resnet", "test_byobnet", "regnetx_002", "cs3darknet_focus_s")
        ),
        ("convnextv2_atto", {}),  # Its zeros have another purpose, and stay.
    ],
)
def test_undoing_zero_init_last_equals_timms_own_switch(name, options):
    torch.manual_seed(0)
    expected = timm.create_model(name, **options)
    torch.manual_seed(0)
    backbone = timm.create_model(name)
    undo_zero_init_last(backbone)
    torch.testing.assert_close(backbone.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_cbs_matches_the_authors(golden):
    found, blur = golden("cbs_kernels"), Blur()

    def check(got, expected):
        torch.testing.assert_close(got, torch.tensor(expected), atol=found["atol"], rtol=0)

    impulse = torch.zeros(1, 1, 3, 3)
    impulse[..., 1, 1] = 1
    for kernel in (kernel for kernel in found["kernels"] if kernel["size"] == 3):
        set_sigma(blur, kernel["sigma"])
        check(blur.taps, kernel["kernel_1d"])
        check(blur.across_pixels(impulse)[0, 0], kernel["kernel_2d"])
    for name, apply in (("blur_1d", blur.along_features), ("blur_2d", blur.across_pixels)):
        set_sigma(blur, found[name]["sigma"])
        check(apply(torch.tensor(found[name]["input"])), found[name]["output"])
    sigmas = found["schedule"]["sigma_by_epoch"]
    assert [Smoothing().sigma_at(e) for e in range(len(sigmas))] == pytest.approx(sigmas, abs=1e-6)


def test_a_vanished_sigma_blurs_nothing():
    blur, x = Blur(), torch.randn(2, 8)
    set_sigma(blur, Smoothing(decay=0.01, interval=1).sigma_at(500))
    torch.testing.assert_close(blur.along_features(x), x)


@torch.no_grad()
def test_beam_search_equals_exhaustive_search(captioner):
    features, mask = regions(12)
    length, words = 4, range(EOS + 1, SMALL.words)
    ended = [
        (*start, EOS) for n in range(1, length) for start in itertools.product(words, repeat=n)
    ]
    options = [*ended, *itertools.product(words, repeat=length)]
    ids = torch.tensor([[BOS, *option] + [PAD] * (length - len(option)) for option in options])

    captions, totals = beam_search(captioner, features, mask, len(options), length)
    for frame, (caption, total) in enumerate(zip(captions, totals, strict=True)):
        repeated = [frame] * len(ids)
        scores = captioner(features[repeated], mask[repeated], ids[:, :-1]).log_softmax(-1)
        scores = (scores.gather(2, ids[:, 1:, None])[..., 0] * (ids[:, 1:] != PAD)).sum(1)
        assert caption.tolist() == ids[scores.argmax(), 1:].tolist()
        assert total.item() == pytest.approx(scores.max().item(), abs=1e-4)
    assert len(captions.unique(dim=0)) > 1


def test_a_batch_of_frames_decodes_as_each_does_alone(captioner):
    features, mask = regions(9)
    captions, totals = beam_search(captioner, features, mask, 2, 6)
    for i in range(9):
        caption, total = beam_search(captioner, features[[i]], mask[[i]], 2, 6)
        assert captions[i].tolist() == caption[0].tolist()
        assert totals[i].item() == pytest.approx(total.item(), abs=1e-4)


@pytest.mark.parametrize("beams", [1, 2, 5])
@torch.no_grad()
def test_dropping_hopeless_beams_changes_no_caption(captioner, beams):
    lengths = set()
    for _ in range(10):
        torch.nn.init.normal_(captioner.output.weight, std=0.7)
        features, mask = regions(20)
        expected = plain_beam_search(captioner, features, mask, beams, 8)
        found = beam_search(captioner, features, mask, beams, 8)[0]
        assert found.tolist() == F.pad(expected, (0, 8 - expected.shape[1]), value=PAD).tolist()
        lengths.update((found != PAD).sum(1).tolist())
    assert len(lengths) > 2


def test_leaving_out_the_padding_changes_no_logit_and_no_gradient(captioner):
    features, mask = regions(3)
    words = torch.tensor([[BOS, 4, 5, 6, EOS], [BOS, 5, EOS, PAD, PAD], [BOS, 0, 4, EOS, PAD]])
    packed = captioner(features, mask, words[:, :-1])
    whole, _ = captioner.decode(words[:, :-1], captioner.prepare(features, mask), [])
    real = [logits[words[:, 1:] != PAD] for logits in (packed, whole)]
    torch.testing.assert_close(*real)
    gradients = (torch.autograd.grad(x.sin().sum(), list(captioner.parameters())) for x in real)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_padded_regions_change_nothing(captioner):
    features, words = torch.randn(2, 6, 5), torch.randint(SMALL.words, (2, 4))
    mask = (torch.arange(6) < 2).expand(2, -1)
    trimmed = captioner(features[:, :2], mask[:, :2], words)
    torch.testing.assert_close(captioner(features, mask, words), trimmed, atol=1e-4, rtol=0)
    assert not torch.allclose(captioner(features, torch.ones_like(mask), words), trimmed, atol=1e-2)


def test_every_weight_learns_under_mixed_precision(captioner):
    with torch.autocast("cpu", torch.bfloat16):
        logits = captioner(*regions(3), torch.randint(SMALL.words, (3, 4)))
    logits.float().square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in captioner.parameters())
