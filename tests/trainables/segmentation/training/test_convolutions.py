import copy

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from trocar_trainables.segmentation.models.heads import Fusion
from trocar_trainables.segmentation.training.convolutions import speed_up_convolutions


def sped_up(layer):
    faster = copy.deepcopy(layer)
    speed_up_convolutions(faster)
    return faster


def maps_of(*shape):
    return torch.rand(2, *shape, dtype=torch.double, requires_grad=True)


def with_gradients(output, *inputs):
    slopes = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return [output, *torch.autograd.grad((output * slopes).sum(), inputs)]


def operations(layer, inputs):
    with FlopCounterMode(display=False) as counter:
        layer(inputs)
    return counter.get_total_flops()


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("dilation", "taps"), [(4, 9), (5, 3), (6, 3), (7, 1)])
def test_taps_that_read_only_padding_are_skipped(stride, dilation, taps):
    plain = nn.Conv2d(3, 4, 3, stride, dilation, dilation).double()
    fast, maps = sped_up(plain), maps_of(3, 5, 7)
    torch.testing.assert_close(
        *(with_gradients(each(maps), maps, *each.parameters()) for each in (plain, fast))
    )
    assert operations(fast, maps) * 9 == operations(plain, maps) * taps


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("sizes", [[(8, 12), (4, 6), (2, 3), (1, 1)], [(3, 4), (7, 9)]])
def test_a_fusion_gives_the_same_before_upsampling_as_after(sizes, align_corners):
    plain = Fusion(32 * len(sizes), 5, align_corners).double()
    fast, levels = sped_up(plain), [maps_of(32, *size) for size in sizes]
    torch.testing.assert_close(
        *(with_gradients(each(levels), *levels, each.weight) for each in (plain, fast)),
        atol=1e-5,  # `resize` goes through fp32.
        rtol=1e-5,
    )
    assert operations(fast, levels) < 0.7 * operations(plain, levels)
    assert torch.equal(fast.eval()(levels), plain(levels))


@pytest.mark.parametrize(
    "options",
    [{"padding": 0}, {"padding": "same"}, {"stride": (1, 2)}, {"padding_mode": "reflect"}],
)
def test_other_convolutions_are_left_alone(options):
    assert type(sped_up(nn.Conv2d(2, 2, 3, **{"padding": 1} | options))) is nn.Conv2d
