"""Fit a wavy surface, with Hydra and TensorBoard. The script knows nothing of sweeps."""

import logging
from pathlib import Path

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from torch import nn
from torch.utils.tensorboard import SummaryWriter

log = logging.getLogger(__name__)


def surface(count, seed):
    points = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    return points, (2 * points).sin().sum(1, keepdim=True)


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    torch.manual_seed(config.train.seed)
    (points, heights), (val_points, val_heights) = surface(1024, seed=1), surface(256, seed=2)
    width, activation = config.model.width, getattr(nn, config.model.activation)
    model = nn.Sequential(nn.Linear(2, width), activation(), nn.Linear(width, 1))
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())

    last, done = Path(config.train.checkpoints, "last.pt"), 0
    if last.exists():
        done, weights, moments, random_state = torch.load(last)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        torch.set_rng_state(random_state)

    with SummaryWriter(HydraConfig.get().runtime.output_dir) as writer:
        for epoch in range(done + 1, config.train.epochs + 1):
            for batch in torch.randperm(len(points)).split(config.train.batch_size):
                loss = nn.functional.mse_loss(model(points[batch]), heights[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            error = nn.functional.l1_loss(model(val_points), val_heights).item()
            log.info("epoch %d: error %.6f", epoch, error)
            writer.add_scalar("train/loss", loss.item(), epoch)
            writer.add_scalar("val/error", error, epoch)
            torch.save(
                (epoch, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()), last
            )


if __name__ == "__main__":
    main()
