"""How often the promotion gate lets a challenger through, in a seeded simulation.

A model's score is the mean over frames. On a frame, the challenger differs from the champion by its
true gain, plus an effect of the video (standard deviation 0.02), plus one of the frame (0.05).
"""

import argparse
import json

import numpy as np

from trocar.promotion.gate import Gate
from trocar_trainables import Evaluation

VIDEO_SD, FRAME_SD, FRAMES = 0.02, 0.05, (30, 120)
SEED_SHARE = 0.5
"""In a search, the part of the video effect's variance that is the seed's, not the recipe's."""


def evaluation(scores: np.ndarray, frames: np.ndarray) -> Evaluation:
    """From each video's mean score and its number of frames."""
    total = scores @ frames
    without = (total - scores * frames) / (frames.sum() - frames)
    videos = {str(video): float(value) for video, value in enumerate(without)}
    return Evaluation({"score": float(total / frames.sum())}, {"score": videos})


def draw_challenger(rng: np.random.Generator, frames: np.ndarray, case: str) -> np.ndarray:
    """Its difference from the champion on each video."""

    def train(recipes: np.ndarray) -> np.ndarray:
        by_seed = rng.normal(0, VIDEO_SD * SEED_SHARE**0.5, recipes.shape)
        return recipes + by_seed + rng.normal(0, FRAME_SD / np.sqrt(frames), recipes.shape)

    recipes = rng.normal(0, VIDEO_SD * (1 - SEED_SHARE) ** 0.5, (50, len(frames)))
    models = train(recipes)
    if case in ("equal", "better"):
        return models[0] + VIDEO_SD * (case == "better")
    order = np.argsort(-models @ frames)
    if case == "best_of_50":
        return models[order[0]]
    repeats = train(recipes[order[:3], None].repeat(3, axis=1))
    winner = repeats[(repeats @ frames).mean(1).argmax()]
    return winner[np.argsort(winner @ frames)[1]]


def promotion_rate(case: str, videos: int, runs: int = 4000) -> float:
    rng, passed = np.random.default_rng(0), 0
    for _ in range(runs):
        frames = rng.integers(*FRAMES, size=videos)
        champion = rng.normal(0.7, 0.1, videos)
        challenger = champion + draw_challenger(rng, frames, case)
        pair = evaluation(challenger, frames), evaluation(champion, frames)
        passed += Gate().judge(*pair, "score", 1).passed
    return passed / runs


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = ("equal", "better", "best_of_50", "best_of_50_confirmed")
    rates = {f"{n} videos": {case: promotion_rate(case, n) for case in cases} for n in (3, 10)}
    print(json.dumps(rates, indent=2))
