"""A third pipeline: telling a surgical phase from the tools in view, on synthetic videos.

`Params`, `metrics`, `step`, `save` and `load` are enough to be swept. The rest makes it promotable.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
from pydantic import BaseModel, PositiveFloat

from trocar_trainables import Context, Evaluation
from trocar_trainables.exports import ModelInfo, load_predictor

PHASES = ["preparation", "dissection", "closure"]
TOOLS = ["grasper", "hook", "clipper", "bag"]
VIDEOS = {"train": range(8), "val": range(8, 14), "test": range(14, 18)}


def read_video(number: int) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's tool detections (frames × tools) and phase. A real pipeline reads a file."""
    rng = np.random.default_rng(number)
    phases = np.sort(rng.integers(len(PHASES), size=200))
    usual = np.array([[1, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]])
    return usual[phases] + rng.normal(scale=0.5, size=(200, len(TOOLS))), phases


def videos_of(split: str, context: Context) -> list[int]:
    """A fold replaces the training and the validation split."""
    return [int(video) for video in (VIDEOS | (context.fold or {}))[split]]


def read_split(split: str, context: Context) -> tuple[np.ndarray, np.ndarray]:
    tools, phases = zip(*map(read_video, videos_of(split, context)), strict=True)
    return np.concatenate(tools), np.concatenate(phases)


class PhaseParams(BaseModel):
    learning_rate: PositiveFloat = 0.1
    weight_decay: float = 0


class Phase:
    Params = PhaseParams
    metrics = {"val/accuracy": "max"}

    def __init__(self, params: PhaseParams, context: Context) -> None:
        self.params, self.context = params, context
        self.weights = np.random.default_rng(context.seed).normal(size=(len(TOOLS), len(PHASES)))

    def step(self) -> dict[str, float]:
        tools, phases = read_split("train", self.context)
        # trocar seeds NumPy and PyTorch before each epoch, so a resumed trial shuffles alike.
        for batch in np.array_split(np.random.permutation(len(tools)), len(tools) // 32):
            odds = np.exp(tools[batch] @ self.weights)
            error = odds / odds.sum(1, keepdims=True) - np.eye(len(PHASES))[phases[batch]]
            slope = tools[batch].T @ error / len(batch) + self.params.weight_decay * self.weights
            self.weights -= self.params.learning_rate * slope
        tools, phases = read_split("val", self.context)
        return {"val/accuracy": np.mean((tools @ self.weights).argmax(1) == phases)}

    def save(self, directory: Path) -> None:
        np.save(directory / "weights.npy", self.weights)

    def load(self, directory: Path) -> None:
        self.weights = np.load(directory / "weights.npy")

    @classmethod
    def deal_folds(cls, context: Context, count: int) -> list[list[str]]:
        videos = [str(video) for video in (*VIDEOS["train"], *VIDEOS["val"])]
        return [videos[fold::count] for fold in range(count)]

    def export(self, directory: Path) -> None:
        self.save(directory)
        shutil.copy(Path(__file__).with_name("predictor.py"), directory)
        ModelInfo(
            classes=PHASES,
            trained_videos=[str(video) for video in videos_of("train", self.context)],
            requirements=["numpy"],
            example=[dict.fromkeys(TOOLS, 0.0)],
            probe=(np.ones(len(TOOLS)) @ self.weights).tolist(),
        ).write(directory)

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: str) -> Evaluation | None:
        predictor, right = load_predictor(export), {}
        for video in videos_of(split, context):
            if str(video) not in context.left_out:
                tools, phases = read_video(video)
                right[str(video)] = predictor.logits(tools).argmax(1) == phases
        if len(right) < 2:
            return None
        without_video = {
            left_out: float(np.mean([hits for video, hits in right.items() if video != left_out]))
            for left_out in right
        }
        metric = f"{split}/accuracy"
        return Evaluation({metric: float(np.mean(list(right.values())))}, {metric: without_video})

    @classmethod
    def predict(cls, export: Path, source: Path, out: Path) -> list[Path]:
        """From a table with a column for each tool."""
        rows = list(csv.DictReader(source.read_text("utf-8-sig").splitlines()))
        answers = load_predictor(export).predict(rows)
        (out / "phases.txt").write_text("".join(f"{row['phase']}\n" for row in answers))
        return [out / "phases.txt"]
