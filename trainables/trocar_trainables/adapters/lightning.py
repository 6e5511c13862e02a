"""The callback that reports a Lightning trainer's epochs, and saves what it needs to pause."""

import os
import pickle
import random
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from trocar_trainables.adapters.function import log, log_epoch
from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.errors import InputError
from trocar_trainables.user_code.imports import read_metrics

# Lightning is published under two names, and each takes only its own classes.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

_GENERATORS: list[tuple[Any, Any]] = [
    (random.getstate, random.setstate),
    (np.random.get_state, np.random.set_state),
    (torch.get_rng_state, torch.set_rng_state),
    (torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all),
]


class LightningCallback(pl.Callback):
    """Reports what the module logs after each validated epoch. Outside a sweep, it does nothing.

    Args:
        checkpoint: The trial's folder of that name. Without it, the trial cannot pause.
    """

    def __init__(self, checkpoint: str | Path | None = None) -> None:
        self._reporter = _Reporter(Path(checkpoint, "sweep.ckpt") if checkpoint else None)
        log()

    @property
    def resume_from(self) -> Path | None:
        """What to pass to `fit` as `ckpt_path`."""
        file = self._reporter.file
        return file if hooks.ADDRESS in os.environ and file and file.exists() else None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if hooks.ADDRESS in os.environ and self._reporter not in callbacks:
            callbacks.append(self._reporter)


class _Reporter(pl.callbacks.Checkpoint):
    """Only a `Checkpoint` is called after the module's `on_train_epoch_end` and `EarlyStopping`.

    It is added late, since a trainer that is given one leaves out its own `ModelCheckpoint`.
    """

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._saved_metrics: dict[str, float] = {}
        self._is_validated, self._first_step = False, 0

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.file and self.file.exists():
            # This is the last hook before Lightning shuffles the first epoch's data.
            self._saved_metrics, states = pickle.loads(_extras(self.file, trainer).read_bytes())
            for (_, set_state), state in zip(_GENERATORS, states, strict=True):
                set_state(state)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.file and self.file.exists() and str(trainer.ckpt_path) != str(self.file):
            raise InputError(
                "the trial was paused, but its trainer starts afresh. Call "
                "trainer.fit(..., ckpt_path=callback.resume_from)."
            )
        self._first_step = trainer.global_step
        # Lightning steps these after an epoch's last hook, so no checkpoint has that step.
        for each in trainer.lr_scheduler_configs:
            is_due = each.interval == "epoch" and trainer.current_epoch % each.frequency == 0
            if is_due and each.reduce_on_plateau and each.monitor in self._saved_metrics:
                pl_module.lr_scheduler_step(each.scheduler, self._saved_metrics[each.monitor])

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # A trainer that resumes within an epoch validates once more, before it has trained.
        is_repeat = 0 < trainer.global_step == self._first_step
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not is_repeat:
            self._is_validated = True
            if trainer.max_epochs == -1 and not trainer.is_last_batch:
                self._report(trainer, ends_epoch=False)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._is_validated or not trainer.enable_validation:
            self._report(trainer, ends_epoch=True)

    def _report(self, trainer: pl.Trainer, ends_epoch: bool) -> None:
        self._is_validated = False
        # Every rank takes part in gathering the metrics, and in saving.
        metrics = read_metrics(trainer.callback_metrics)[0]
        if self.file:
            states = [get_state() for get_state, _ in _GENERATORS]
            for_schedulers = metrics if ends_epoch else {}
            _extras(self.file, trainer).write_bytes(pickle.dumps((for_schedulers, states)))
            trainer.save_checkpoint(self.file, weights_only=False)
        if trainer.is_global_zero:
            log_epoch(metrics, is_ending=trainer.should_stop)
        # No rank may save again while the folder is being copied.
        trainer.strategy.barrier()


def _extras(checkpoint: Path, trainer: pl.Trainer) -> Path:
    """The file for what Lightning's checkpoint lacks."""
    return checkpoint.with_suffix(f".{trainer.global_rank}.pickle")
