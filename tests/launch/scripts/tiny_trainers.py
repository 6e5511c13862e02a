"""Tiny trainings in Lightning and Transformers. Each returns its own account of its curve."""

import random

import lightning as L
import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader, TensorDataset
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

from trocar import LightningCallback, TransformersCallback


def noise():
    return torch.randn(()) + random.random() + np.random.rand()


class Line(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.line, self.curve, self.losses = torch.nn.Linear(2, 1), [], []

    def training_step(self, batch):
        loss = (self.line(batch[0]) - noise()).square().mean()
        self.losses.append(loss.item())
        self.log("train", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log_dict({"val": self.line(batch[0]).square().mean(), "flat": 1.0})

    test_step = validation_step

    def on_train_epoch_end(self):
        self.log("number", self.current_epoch + 1.0)
        val = self.trainer.callback_metrics.get("val")
        self.curve.append({"train": np.mean(self.losses), "val": val and val.item()})
        self.losses = []

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        schedulers = [{"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)}]
        if self.trainer.enable_validation and self.trainer.check_val_every_n_epoch == 1:
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
            schedulers.append({"scheduler": plateau, "monitor": "flat"})
        return [optimizer], schedulers


def lightning(folder, options, patience=9, resumes=True, checkpoint=None, epochs=4):
    L.seed_everything(0)
    points = TensorDataset(torch.randn(16, 2))
    model, callback, val = Line(), LightningCallback(checkpoint), DataLoader(points, 16)
    stopping = EarlyStopping("flat", patience=patience, strict=False)
    trainer = L.Trainer(
        default_root_dir=folder,
        callbacks=[callback, stopping],
        **{"max_epochs": epochs, "accelerator": "cpu", "logger": False} | options,
    )
    trainer.validate(model, val)
    resume_from = callback.resume_from if resumes else None
    trainer.fit(model, DataLoader(points, 4, shuffle=True), val, ckpt_path=resume_from)
    trainer.test(dataloaders=val, ckpt_path="best")
    return {"curve": model.curve}


def bert(folder, options, patience=9, resumes=True, checkpoint=None, epochs=4):
    set_seed(0)
    rows = [{"input_ids": row, "label": int(row[0] % 2)} for row in torch.randint(9, (16, 4))]
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4}
    config = BertConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    defaults = {"eval_strategy": "epoch", "save_strategy": "no", "num_train_epochs": epochs}
    arguments = TrainingArguments(
        folder,
        learning_rate=0.05,
        per_device_train_batch_size=4,
        logging_strategy="epoch",
        metric_for_best_model="flat",
        use_cpu=True,
        **defaults | options,
    )
    callback, stopping = (
        TransformersCallback(checkpoint),
        EarlyStoppingCallback(patience),
    )
    trainer = Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        compute_metrics=lambda result: {"flat": 1.0},
        callbacks=[callback, *[stopping] * (arguments.eval_strategy != "no")],
    )
    trainer.train(resume_from_checkpoint=callback.resume_from if resumes else None)
    history = list(trainer.state.log_history)
    trainer.evaluate()
    trainer.save_model()
    return {"history": history}
