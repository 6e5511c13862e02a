"""Components as a user would write them, with no import from trocar."""

from torch import nn


class Dice(nn.Module):
    def __init__(self, smooth: float = 1.0):
        super().__init__()
        self.smooth = smooth

    def forward(self, logits, labels):
        probabilities = logits.softmax(1)[:, 1]
        overlap = (probabilities * (labels == 1)).sum()
        return 1 - (2 * overlap + self.smooth) / (probabilities.sum() + (labels == 1).sum() + 1)


class Linear(nn.Module):
    def __init__(self, channels, classes):
        super().__init__()
        self.classifier = nn.Conv2d(channels[0], classes, 1)

    def forward(self, features):
        return self.classifier(features[0])


class FirstFrames:
    def __init__(self, batch_size):
        self.batch_size = batch_size

    def batches(self, random):
        return [list(range(self.batch_size))]


class Constant:
    def __call__(self, epoch):
        return 1.0
