"""The rows of the table. Each raises an error, or returns what it found."""

import gc
import math
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.gpu_check.cases import (
    Case,
    captioner,
    frozen_segmenter,
    patch_captioner,
    segmenter,
    trainings,
)
from benchmarks.gpu_check.table import Check, CheckError
from benchmarks.gpu_check.trials import Trial
from benchmarks.gpu_check.waits import Waits
from trocar_trainables.errors import InputError
from trocar_trainables.exports import GPU_TOLERANCE, ModelInfo, load_predictor
from trocar_trainables.runtime.gpu_probe import probe_gpu

_PROBE_TOLERANCE = 1e-3
"""As a share of the largest output. It is what `trocar promote` allows when it loads a model."""
_RESUME_TOLERANCE = 0.05
"""A GPU adds in no fixed order, so even two equal trainings drift apart."""
_DEVICES = {"GPU": "cuda", "CPU": "cpu"}
_SAMPLES = {
    "segmentation": "synthetic/*/images/synthetic-24_0.png",
    "reports": "reports-synthetic/*/target/synthetic_10",
}
"""What each pipeline's models are given to predict, in the cache."""


def all_checks(size: str) -> dict[str, Check]:
    pipelines = {"segmentation": segmenter(size, ema=0.5), "reports": captioner(size)}
    exported = pipelines | {
        "frozen features": frozen_segmenter(size),
        "patches": patch_captioner(size),
    }
    # Two of these share their backbone, which an ensemble runs only once.
    members = [segmenter(size), frozen_segmenter(size), frozen_segmenter(size, "hrnetv2")]
    return {
        "kernel": kernel,
        **{name: partial(train, case) for name, case in trainings(size).items()},
        **{f"fp16: {name}": partial(train_in_fp16, case) for name, case in pipelines.items()},
        **{f"resume: {name}": partial(resume, case) for name, case in pipelines.items()},
        **{f"export: {name}": partial(export, case) for name, case in exported.items()},
        "ensemble": partial(ensemble, members),
        "out of memory": partial(run_out_of_memory, segmenter(size)),
        "speed": partial(speed, size),
    }


def kernel(scratch: Path) -> str:
    try:
        return f"{probe_gpu()}, PyTorch {torch.__version__}"
    except InputError as error:
        raise CheckError(str(error)) from None


def train(case: Case, scratch: Path, seed: int = 0) -> str:
    """An epoch, with its checkpoint and pictures, in which no step makes the host wait."""
    _release_memory()
    trial, waits = Trial(case, scratch, seed), Waits()
    with waits.watching():
        loss = trial.train(1)["train/loss"]
    if waits.places:
        places = ", ".join(place for place, _ in Counter(waits.places).most_common(3))
        raise CheckError(
            f"the host waited {len(waits.places)} times in {waits.steps} steps: {places}"
        )
    if not waits.steps:
        raise CheckError("no epoch had two steps, so waits could not be counted.")
    return f"loss {loss:.3f}, no wait in {waits.steps} steps, {trial.gpu_memory:.0%} of the memory"


def train_in_fp16(case: Case, scratch: Path) -> str:
    """As on a card without bf16, with loss scaling. Another seed has the stages trained again."""
    with mock.patch("torch.cuda.is_bf16_supported", return_value=False):
        return train(case, scratch, seed=1)


def resume(case: Case, scratch: Path) -> str:
    """A paused trial trains as one that never paused, and moves to the CPU and back."""
    expected, paused = Trial(case, scratch).train(2)["train/loss"], Trial(case, scratch)
    paused.train(1)
    loss = paused.train(2)["train/loss"]
    found = f"loss {loss:.4f}, and {expected:.4f} without a pause"
    if not math.isclose(loss, expected, rel_tol=_RESUME_TOLERANCE):
        raise CheckError(found)
    paused.train(3, "cpu")
    paused.train(4)
    return found


def export(case: Case, scratch: Path) -> str:
    """What `trocar promote` asks of a model from a GPU, here and on a machine without one."""
    trial = Trial(case, scratch)
    recorded = trial.train(2)[case.objectives[0]]
    return _compare_export(trial, trial.export(), recorded)


def ensemble(cases: list[Case], scratch: Path) -> str:
    trials = [Trial(case, scratch) for case in cases]
    for trial in trials:
        trial.train(1)
    (folder := trial.folder / "ensemble").mkdir()
    trial.recipe.pipeline_class().ensemble([each.export() for each in trials], folder)
    return _compare_export(trial, folder, None)


def _compare_export(trial: Trial, export: Path, recorded: float | None) -> str:
    scores = {f"on the {name}": trial.score(export, device) for name, device in _DEVICES.items()}
    scores |= {} if recorded is None else {"in training": recorded}
    found = ", ".join(f"{score:.4f} {where}" for where, score in scores.items())
    found = f"{trial.recipe.goal.objective} {found}"
    (relative, absolute), (*others, expected) = GPU_TOLERANCE, scores.values()
    if not all(abs(each - expected) <= relative * abs(expected) + absolute for each in others):
        raise CheckError(found)
    probe, stored = np.array(load_predictor(export).probe()), np.array(ModelInfo.read(export).probe)
    if not (gap := abs(probe - stored).max() / abs(stored).max()) <= _PROBE_TOLERANCE:
        raise CheckError(f"on the CPU, its outputs are {gap:.2%} from those that it stored.")
    frames = _SAMPLES[trial.recipe.pipeline]
    source = next(trial.recipe.cache.glob(frames))
    if not trial.recipe.pipeline_class().predict(
        export, source, export.with_name(f"{export.name}-out")
    ):
        raise CheckError("it predicted nothing.")
    return found


def run_out_of_memory(case: Case, scratch: Path) -> str:
    """A trial is left too little memory. That must be recognised, and it must then carry on."""
    trial = Trial(case, scratch)
    _release_memory()
    held = torch.cuda.memory_allocated()
    trial.train(2)
    needed = torch.cuda.max_memory_allocated() - held
    _release_memory()
    torch.cuda.set_per_process_memory_fraction((held + needed / 3) / torch.cuda.mem_get_info()[1])
    try:
        failure = trial.attempt(3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    if not failure or failure.kind != "gpu_memory":
        raise CheckError(
            f"not recognised: {failure.cause}" if failure else "memory did not run out."
        )
    trial.train(3)
    return f"recognised, and resumed: {failure.cause.partition('.')[0]}"


def speed(size: str, scratch: Path) -> str:
    # Imported late, so that a library that only one pipeline needs does not stop every row.
    from benchmarks.train_speed import measure

    _release_memory()
    results = measure("cuda", size, epochs=1 if size == "tiny" else 2)
    rows = {**results["segmentation"], "captioner": results["captioner"]}
    return ", ".join(
        f"{name} {row['speedup']:.1f}× ({row['plain']['seconds']:.2f} s to "
        f"{row['trocar']['seconds']:.2f} s) in {row['memory_ratio']:.0%} of the memory"
        for name, row in rows.items()
    )


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
