"""Training a captioner, on regions that stay on the device or on patches that are sent there."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from trocar_trainables.pipeline import Context
from trocar_trainables.progress import progress
from trocar_trainables.reports.data.dataset import Frame
from trocar_trainables.reports.data.precomputed import most_regions
from trocar_trainables.reports.params import Captioning, ReportsParams
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.portable.smoothing import set_sigma
from trocar_trainables.reports.portable.vocabulary import EOS, PAD, tokenize
from trocar_trainables.training.precision import Precision, fused_adam
from trocar_trainables.training.seeds import seed_everything

_PAPERS_REGIONS = 6
_ADVERSARY_FRAMES = 40
"""Of each domain, in each step."""
# Xu et al.'s classifier has a third output, which is never the true class.
_ADVERSARY_LAYERS = {"dann": (100, 2), "xu": (100, 32, 3)}


def cover_words(captions: Sequence[str]) -> list[int]:
    """The one-shot set: a greedy choice of the fewest captions that hold every word."""
    words = [set(tokenize(caption)) for caption in captions]
    missing, chosen = set().union(*words), []
    while missing:
        chosen.append(max(range(len(words)), key=lambda i: len(words[i] & missing)))
        missing -= words[chosen[-1]]
    return sorted(chosen)


def warmup_rate(step: int, peak: float, warmup: int) -> float:
    """A linear rise to `peak`, then a fall with the inverse square root. Steps count from 1."""
    return peak * min(step / warmup, float((warmup / step) ** 0.5))


def feature_width(state: dict[str, Any]) -> int:
    """The number of features of a region or patch, from the state of a `CaptionTraining`."""
    weights = state["networks"]
    return int(weights.get("0.pooling.words.weight", weights["0.input.linear.weight"]).shape[1])


def _word_loss(logits: Tensor, words: Tensor) -> Tensor:
    """Of telling which words of the vocabulary are in each caption, summed over the words."""
    is_in = torch.zeros_like(logits).scatter_(1, words, 1.0)
    losses = F.binary_cross_entropy_with_logits(logits, is_in, reduction="none")
    return losses[:, EOS + 1 :].sum(1).mean()


class CaptionTraining:
    """One domain's stage: the source's, with its adversary if it has one, or the target's.

    `regions` gives the features of each of `frames`. It is not called before the first epoch, so
    that a model can be loaded and exported without them.
    """

    def __init__(
        self,
        generator: CaptionGenerator,
        domain: str,
        frames: Sequence[Frame],
        regions: Callable[[], Sequence[Tensor]],
        params: ReportsParams,
        context: Context,
    ) -> None:
        self.epoch = self._steps = 0
        self.generator = generator
        self._domain, self._settings, self._context = domain, params.captioner, context
        self._regions = cache(regions)
        self._pooling = params.regions
        words = generator.pad_words([frame.caption for frame in frames])
        self._words = words.to(context.device)
        # Lengths stay on the host, so that trimming a batch's padding needs no sync.
        self._lengths = (words != PAD).sum(1)

        in_source = torch.tensor([frame.domain == "source" for frame in frames])
        self._source, self._target = in_source.nonzero()[:, 0], (~in_source).nonzero()[:, 0]
        self._schedule = params.captioner if domain == "source" else params.adaptation
        self._label_smoothing = params.captioner.label_smoothing
        self._own, self._replayed = self._source, 0
        self._adversary = None
        trained = nn.ModuleList([generator.captioner])
        if domain == "target":
            self._adapt(params, frames)
        elif params.captioner.adversary != "none":
            seed_everything(context.seed, "adversary")
            self._adversary = Adversary(params.captioner, generator.captioner.levels, frames)
            trained.append(self._adversary.to(context.device))

        self._trained = trained
        self._precision = Precision(torch.device(context.device), params.cpu_precision)
        self._optimizer = fused_adam(trained.parameters(), betas=(0.9, 0.98))

    @cached_property
    def _padded(self) -> tuple[Tensor, Tensor, Tensor]:
        """All frames' features and mask on the device, and their numbers of regions on the host."""
        features, mask = self.generator.pad_regions(self._regions())
        return features, mask, mask.sum(1).cpu()

    def _adapt(self, params: ReportsParams, frames: Sequence[Frame]) -> None:
        adaptation = params.adaptation
        self._own = self._target
        if adaptation.shots == "one":
            captions = [frames[row].caption for row in self._target.tolist()]
            self._own = self._target[cover_words(captions)]
        self._replayed = round(adaptation.replay * len(self._own))
        if adaptation.label_smoothing is not None:
            self._label_smoothing = adaptation.label_smoothing
        elif params.captioner.adversary == "xu":
            self._label_smoothing = 0.0

    def train_epoch(self) -> float:
        """Returns the mean caption loss."""
        # Before seeding, because building the features draws random numbers.
        self._regions()
        seed_everything(self._context.seed, "captioner", self._domain, self.epoch)
        set_sigma(self._trained, self._settings.cbs.sigma_at(self.epoch))
        self._trained.train()
        rows = self._own[torch.randperm(len(self._own))]
        if self._replayed:
            rows = torch.cat(
                [rows, self._source[torch.randperm(len(self._source))[: self._replayed]]]
            )
            rows = rows[torch.randperm(len(rows))]
        size, device = self._schedule.batch_size, self._words.device
        batches = rows.split(size)
        rivals = torch.cat(
            [
                pool[torch.randint(len(pool), (len(batches), _ADVERSARY_FRAMES))]
                for pool in (self._source, self._target)
                if len(pool)
            ],
            1,
        )
        sent = zip(rows.to(device).split(size), rivals.to(device), strict=True)

        total = torch.zeros((), device=device)
        drawn = progress(batches, f"Training the captioner's epoch {self.epoch + 1} on batches")
        for on_host, both_on_host, (batch, both) in zip(drawn, rivals, sent, strict=True):
            self._steps += 1
            self._optimizer.param_groups[0]["lr"] = warmup_rate(
                self._steps, self._schedule.learning_rate, self._schedule.warmup
            )
            with self._precision.autocast(), self._attention():
                features, mask, word_logits = self._read(batch, on_host, trim=True)
                words = self._words[batch, : int(self._lengths[on_host].max())]
                loss = self._caption_loss(features, mask, words)
                total += loss.detach() * len(batch)
                if word_logits is not None:
                    loss = loss + self._pooling.word_weight * _word_loss(word_logits, words)
                if self._adversary is not None:
                    features, mask, _ = self._read(both, both_on_host, trim=False)
                    encoded = self.generator.captioner.encode(features, mask)[0]
                    loss = loss + self._adversary(encoded, mask)
            self._precision.optimizer_step(loss, self._optimizer)
            self._context.heartbeat()
        self.epoch += 1
        return total.item() / len(rows)

    def _attention(self) -> AbstractContextManager[None]:
        """On a CPU, the fused kernel's gradient is slower for a few words: in bf16, five times."""
        return sdpa_kernel(SDPBackend.MATH) if self._words.is_cpu else nullcontext()

    def _read(
        self, batch: Tensor, on_host: Tensor, trim: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """These frames' regions, their mask, and the words' logits if they come from patches."""
        if (pooling := self.generator.captioner.pooling) is None:
            features, mask, counts = self._padded
            used = slice(int(counts[on_host].max()) if trim else None)
            return features[batch, used], mask[batch, used], None
        chosen = [self._regions()[row] for row in on_host.tolist()]
        shape = len(chosen), *chosen[0].shape
        patches = torch.empty(shape, dtype=chosen[0].dtype, pin_memory=batch.is_cuda)
        patches = torch.stack(chosen, out=patches).to(batch.device, non_blocking=True)
        # A frame lacks the same features in all its patches, or pooling would undo the dropout.
        kept = torch.ones(
            (len(chosen), 1, shape[2]), dtype=self._precision.dtype, device=batch.device
        )
        features, logits = pooling(patches.to(kept.dtype) * F.dropout(kept, self._pooling.dropout))
        return features, features.new_ones(features.shape[:2], dtype=torch.bool), logits

    def _caption_loss(self, features: Tensor, mask: Tensor, words: Tensor) -> Tensor:
        features = F.dropout(features, self._settings.feature_dropout)
        logits = self.generator.captioner(features, mask, words[:, :-1])
        return F.cross_entropy(
            logits.flatten(0, 1),
            words[:, 1:].flatten(),
            ignore_index=PAD,
            label_smoothing=self._label_smoothing,
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "position": (self.epoch, self._steps),
            "networks": self._trained.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "precision": self._precision.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self._steps = state["position"]
        self._trained.load_state_dict(state["networks"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._precision.load_state_dict(state["precision"])


class Adversary(nn.Module):
    """DANN, or Xu et al.'s: tells the domains apart, and reverses the encoder's gradient."""

    def __init__(self, settings: Captioning, levels: int, frames: Iterable[Frame]) -> None:
        """Its input has a place for each region of any of these frames."""
        super().__init__()
        self._settings = settings
        self._regions = settings.max_regions or max(_PAPERS_REGIONS, most_regions(frames))
        widths = levels * self._regions * settings.width, *_ADVERSARY_LAYERS[settings.adversary]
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
