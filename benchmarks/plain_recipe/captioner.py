"""Autocast, features read by a DataLoader, and a beam search that keeps all frames to the end."""

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.plain_recipe.segmentation import loader
from trocar_trainables import Context
from trocar_trainables.reports.data.dataset import Frame
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.settings import DOMAINS
from trocar_trainables.reports.metrics.calibration import score_calibration
from trocar_trainables.reports.metrics.captions import score_captions
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.reports.portable.captioner import Captioner
from trocar_trainables.reports.portable.smoothing import set_sigma
from trocar_trainables.reports.portable.vocabulary import BOS, EOS, PAD, Vocabulary
from trocar_trainables.reports.training.captioner import warmup_rate
from trocar_trainables.reports.training.chain import Chain
from trocar_trainables.training.precision import Precision


class Features(torch.utils.data.Dataset):
    def __init__(self, frames: list[Frame], vocabulary: Vocabulary, regions: int) -> None:
        self.frames, self.regions = frames, regions
        self.words = [torch.tensor(vocabulary.encode(frame.caption)) for frame in frames]
        self.length = max(map(len, self.words))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        features = torch.tensor(np.load(self.frames[index].path), dtype=torch.float32)
        words = self.words[index]
        return (
            F.pad(features, (0, 0, 0, self.regions - len(features))),
            torch.arange(self.regions) < len(features),
            F.pad(words, (0, self.length - len(words)), value=PAD),
        )


def plain_beam_search(
    captioner: Captioner, features: torch.Tensor, mask: torch.Tensor, beams: int, most: int
) -> torch.Tensor:
    """With a cache, as the authors' has. Unlike theirs, it stops once all beams have ended."""
    context = captioner.prepare(features, mask)
    frames = torch.arange(len(features), device=features.device)[:, None]
    words = torch.full((len(features), 1, 1), BOS, device=features.device)
    scores = features.new_zeros(len(features), 1)
    state = []
    for length in range(most):
        logits, state = captioner.decode(words.flatten(0, 1)[:, -1:], context, state)
        gains = logits.log_softmax(-1).view(*scores.shape, -1)
        gains[..., : EOS + (length == 0)] = -torch.inf
        ended = (words == EOS).any(-1)
        if ended.all():
            break
        gains[ended] = -torch.inf
        gains[..., PAD][ended] = 0
        scores, chosen = (scores[..., None] + gains).flatten(1).topk(beams)
        parents, added = chosen // gains.shape[-1], chosen % gains.shape[-1]
        state = [each[(frames * words.shape[1] + parents).flatten()] for each in state]
        words = torch.cat([words[frames, parents], added[..., None]], -1)
    return words[:, 0, 1:]


class PlainCaptioner:
    """The source stage, on precomputed features."""

    def __init__(self, params: ReportsParams, context: Context) -> None:
        chain = Chain(params, context, read_dataset(context.data, context.cache, context.heartbeat))
        self.params, self.device, self.dataset = params, context.device, chain.dataset
        self.captioner = chain.new_training("source", chain.feature_width).generator.captioner
        self.optimizer = torch.optim.Adam(self.captioner.parameters(), betas=(0.9, 0.98))
        self.precision = Precision(torch.device(self.device), params.cpu_precision)
        torch.backends.cudnn.benchmark = True
        self.epoch = self.steps = 0
        self.loaders = {
            (split, domain): loader(
                Features(
                    chain.dataset.select(split, domain),
                    chain.dataset.vocabulary,
                    params.captioner.max_regions or 6,
                ),
                params.captioner.batch_size,
                split == "train",
                context.device,
            )
            for split, domain in (("train", "source"), *(("val", domain) for domain in DOMAINS))
        }

    def batches(self, split: str, domain: str):
        for features, mask, words in self.loaders[split, domain]:
            words = words[:, : (words != PAD).sum(1).max()]
            yield features.to(self.device), mask.to(self.device), words.to(self.device)

    def follow(self, features: torch.Tensor, mask: torch.Tensor, words: torch.Tensor):
        """The logits at every place of the batch, its padding too."""
        return self.captioner.decode(words[:, :-1], self.captioner.prepare(features, mask), [])[0]

    def step(self) -> dict[str, float]:
        settings, losses = self.params.captioner, []
        set_sigma(self.captioner, settings.cbs.sigma_at(self.epoch))
        self.captioner.train()
        for features, mask, words in self.batches("train", "source"):
            self.steps += 1
            rate = warmup_rate(self.steps, settings.learning_rate, settings.warmup)
            self.optimizer.param_groups[0]["lr"] = rate
            with self.precision.autocast():
                loss = F.cross_entropy(
                    self.follow(features, mask, words).flatten(0, 1),
                    words[:, 1:].flatten(),
                    ignore_index=PAD,
                    label_smoothing=settings.label_smoothing,
                )
            self.precision.optimizer_step(loss, self.optimizer)
            losses.append(loss.item())
        self.epoch += 1
        scores = {
            f"val/{d}/{name}": value for d in DOMAINS for name, value in self.validate(d).items()
        }
        return {"train/loss": float(np.mean(losses)), **scores}

    @torch.no_grad()
    def validate(self, domain: str) -> dict[str, float]:
        self.captioner.eval()
        decoding, said, probabilities, tokens = self.params.decoding, [], [], []
        for features, mask, words in self.batches("val", domain):
            real = words[:, 1:] != PAD
            probabilities.append(self.follow(features, mask, words).softmax(-1)[real].cpu())
            tokens.append(words[:, 1:][real].cpu())
            found = plain_beam_search(
                self.captioner, features, mask, decoding.beam_size, decoding.max_length
            )
            said += map(self.dataset.vocabulary.decode, found.tolist())
        references = [frame.caption for frame in self.dataset.select("val", domain)]
        calibration = score_calibration(
            torch.cat(probabilities).double().numpy(), torch.cat(tokens).numpy()
        )
        return score_captions(said, references) | calibration
