"""Domain-adversarial training of the captioner's encoder: DANN, and Xu et al.'s variant."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trocar_trainables.reports.data.dataset import Frame
from trocar_trainables.reports.data.precomputed import most_regions
from trocar_trainables.reports.params import Captioning

FRAMES_PER_DOMAIN = 40
_PAPERS_REGIONS = 6

# Xu et al.'s classifier has a third output, which is never the true class.
_LAYERS = {"dann": (100, 2), "xu": (100, 32, 3)}


class Adversary(nn.Module):
    """Learns to tell the domains apart, while the encoder gets its gradient reversed."""

    def __init__(self, settings: Captioning, levels: int, frames: Iterable[Frame]) -> None:
        """Its input has a place for each region of any of these frames."""
        super().__init__()
        self._settings = settings
        self._regions = settings.max_regions or max(_PAPERS_REGIONS, most_regions(frames))
        widths = levels * self._regions * settings.width, *_LAYERS[settings.adversary]
        layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
        self.classifier = nn.Sequential(*itertools.chain(*layers))[:-1]

    def forward(self, encoded: Tensor, mask: Tensor) -> Tensor:
        """The sum of both domains' losses. The first half of the frames are the source's."""
        x = encoded * mask[:, None, :, None]
        x = F.pad(x, (0, 0, 0, self._regions - x.shape[2])).flatten(1)
        # The same values, with the gradient multiplied by minus the weight.
        x = x.detach() - self._settings.adversary_weight * (x - x.detach())
        domains = (torch.arange(len(x), device=x.device) >= len(x) // 2).long()
        return 2 * F.cross_entropy(self.classifier(x), domains)
