"""The callback that reports the epochs of Transformers' `Trainer`, and has it save to pause."""

import os
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from trocar_trainables.adapters.function import log, log_epoch
from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.errors import InputError


class TransformersCallback(TrainerCallback):
    """Reports what the trainer logs after each evaluated epoch. Outside a sweep, it does nothing.

    Args:
        checkpoint: The trial's folder of that name. Without it, the trial cannot pause.
    """

    def __init__(self, checkpoint: str | Path | None = None) -> None:
        self._in_sweep = hooks.ADDRESS in os.environ
        self._folder = str(checkpoint) if checkpoint and self._in_sweep else None
        self._metrics: dict[str, Any] = {}
        self._is_evaluated = self._is_due = False
        log()

    @property
    def resume_from(self) -> str | None:
        """What to pass to `train` as `resume_from_checkpoint`."""
        return self._folder and get_last_checkpoint(self._folder)  # type: ignore[no-untyped-call]

    def on_init_end(self, args: TrainingArguments, *_: Any, **__: Any) -> None:
        if self._folder:
            args.restore_callback_states_from_checkpoint = True  # Such as early stopping's count.

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        if self.resume_from and not state.global_step:
            raise InputError(
                "the trial was paused, but its trainer starts afresh. Call "
                "trainer.train(resume_from_checkpoint=callback.resume_from)."
            )
        self._output_dir = args.output_dir
        if self._folder:
            args.output_dir, args.save_total_limit, args.save_only_model = self._folder, 1, False
            if args.save_strategy == "best":  # It would overrule `should_save`.
                args.save_strategy, state.save_steps = args.eval_strategy, state.eval_steps

    def on_log(self, *_: Any, **given: Any) -> None:
        # The closing summary covers only the time since a pause.
        if "train_runtime" not in given["logs"]:
            self._metrics |= given["logs"]

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._is_evaluated |= control.should_evaluate
        if control.should_evaluate and args.max_steps > 0:
            self._end_epoch(control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._is_evaluated or control.should_evaluate or args.eval_strategy == "no":
            self._end_epoch(control)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._report()

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._report()
        self._metrics = {}

    def on_train_end(self, args: TrainingArguments, *_: Any, **__: Any) -> None:
        args.output_dir = self._output_dir
        self._report(is_ending=True)

    def _end_epoch(self, control: TrainerControl) -> None:
        """The trainer logs, evaluates and saves after this hook, so the next one reports."""
        self._is_evaluated, self._is_due = False, self._in_sweep
        control.should_log |= self._in_sweep
        control.should_save |= bool(self._folder)

    def _report(self, is_ending: bool = False) -> None:
        if self._is_due:
            self._is_due = False
            if torch.distributed.is_initialized():
                torch.distributed.barrier()  # Each rank saves its own random state.
            log_epoch(self._metrics, is_ending)
