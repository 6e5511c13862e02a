"""Random streams that depend on a trial's seed and position, and on nothing else.

Seeding each epoch afresh makes the epoch number the whole random state, so a trial resumes to the
same numbers on any worker, whatever ran there before.
"""

import random
import sys

import numpy as np

from trocar_trainables.hashing import digest


def derive_seed(seed: int, *position: str | int) -> int:
    return int(digest([seed, *position])[:8], 16)


def seed_everything(seed: int, *position: str | int) -> None:
    """Seed Python's and NumPy's global generators, and PyTorch's if it is in use."""
    derived = derive_seed(seed, *position)
    random.seed(derived)
    np.random.seed(derived)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(derived)
