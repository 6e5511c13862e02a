"""Tell four kinds of noisy stripes apart. The script knows nothing of sweeps."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def stripes(count, seed):
    """Pictures of 8 x 8 pixels, with stripes that are level, upright or slanted either way."""
    generator = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(torch.arange(8), torch.arange(8), indexing="ij")
    labels = torch.randint(4, (count,), generator=generator)
    phases = 6.28 * torch.rand(count, 1, 1, generator=generator)
    pictures = torch.sin(1.5 * torch.stack([y, x, x + y, x - y])[labels] + phases)
    pictures += 1.2 * torch.randn(pictures.shape, generator=generator)
    return TensorDataset(pictures[:, None], labels)


def train(model, loader, optimizer, epoch):
    model.train()
    for step, (pictures, labels) in enumerate(loader):
        loss = nn.functional.cross_entropy(model(pictures), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"Epoch {epoch} [{step}/{len(loader)}]\tLoss: {loss.item():.4f}")


@torch.no_grad()
def validate(model, dataset):
    model.eval()
    pictures, labels = dataset.tensors
    scores = model(pictures)
    loss, correct = nn.functional.cross_entropy(scores, labels), (scores.argmax(1) == labels).sum()
    print(f"Validation loss: {loss:.4f}, Accuracy: {correct}/{len(labels)}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=9)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--nesterov", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    loader = DataLoader(stripes(1000, seed=1), args.batch_size, shuffle=True)
    held_out = stripes(100, seed=2)
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 4))
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.5, nesterov=args.nesterov)
    for epoch in range(1, args.epochs + 1):
        train(model, loader, optimizer, epoch)
        validate(model, held_out)


if __name__ == "__main__":
    main()
