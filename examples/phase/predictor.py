"""Travels inside the registered model, so it imports neither trocar nor `phase`."""

import json
from pathlib import Path
from typing import Any

import numpy as np


class Predictor:
    def __init__(self, directory: Path) -> None:
        info = json.loads((directory / "model.json").read_bytes())
        self.phases, self.tools = info["classes"], list(info["example"][0])
        self.weights = np.load(directory / "weights.npy")

    def logits(self, tools: np.ndarray) -> np.ndarray:
        return tools @ self.weights

    def predict(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        tools = np.array([[row[tool] for tool in self.tools] for row in rows], float)
        return [{"phase": self.phases[index]} for index in self.logits(tools).argmax(1)]

    def probe(self) -> list[float]:
        return self.logits(np.ones(len(self.tools))).tolist()
