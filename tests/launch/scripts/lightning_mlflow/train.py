"""A Lightning script as people write them: it logs to MLflow, and knows nothing of sweeps."""

import argparse

import lightning as L
import torch
from lightning.pytorch.loggers import MLFlowLogger
from torch.utils.data import DataLoader, TensorDataset


class Regression(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.line = torch.nn.Linear(4, 1)

    def loss(self, batch, name):
        loss = (self.line(batch[0])[:, 0] - batch[0].sum(1)).square().mean()
        self.log(name, loss, prog_bar=True)
        return loss

    def training_step(self, batch):
        return self.loss(batch, "train_loss")

    def validation_step(self, batch):
        self.loss(batch, "val_loss")

    def test_step(self, batch):
        self.loss(batch, "test_loss")

    def on_train_epoch_start(self):
        print(f"Beginning epoch {self.current_epoch}")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--max_epochs", type=int, default=10)
    parser.add_argument("--root", default=".")
    args = parser.parse_args()

    L.seed_everything(0)
    train, val = (
        DataLoader(TensorDataset(torch.randn(64, 4)), batch_size=16, num_workers=1) for _ in "ab"
    )
    trainer = L.Trainer(
        max_epochs=args.max_epochs,
        default_root_dir=args.root,
        logger=MLFlowLogger("regression"),
        log_every_n_steps=2,
    )
    trainer.fit(Regression(args.lr), train, val)
    trainer.test(dataloaders=val, ckpt_path="best")
