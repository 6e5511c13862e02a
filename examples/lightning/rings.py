"""Tell the points inside a ring from those outside, with Lightning."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trocar import LightningCallback


class Classifier(L.LightningModule):
    def __init__(self, learning_rate, width):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2))

    def training_step(self, batch):
        points, labels = batch
        loss = nn.functional.cross_entropy(self.layers(points), labels)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        points, labels = batch
        self.log("val_accuracy", (self.layers(points).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


def rings(count, seed):
    points = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(points, (points.norm(dim=1) > 1.2).long())


def train(learning_rate=1e-2, width=32, epochs=9, seed=0, checkpoint=None):
    L.seed_everything(seed)
    callback = LightningCallback(checkpoint)
    trainer = L.Trainer(
        max_epochs=epochs,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        Classifier(learning_rate, width),
        DataLoader(rings(512, seed=1), batch_size=32, shuffle=True),
        DataLoader(rings(256, seed=2), batch_size=256),
        ckpt_path=callback.resume_from,
    )
