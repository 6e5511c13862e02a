"""The authors' precomputed form: `captions_SPLIT.json`, and a `.npy` of features for each frame."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import is_image
from trocar_trainables.pipeline import SPLITS
from trocar_trainables.reports.data.dataset import Frame, caption_fault
from trocar_trainables.reports.data.settings import DOMAINS, ReportsData

MOST_BYTES = 100_000_000
"""The largest accepted captions file, or file of one frame's features."""


def read_features(path: Path) -> NDArray[np.float32]:
    """Regions × features, without rows of zeros, which are padding."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: over {MOST_BYTES:,} bytes. Keep one frame to a file.")
        # Unlike np.load, this reads nothing but plain arrays, and trusts no size in the header.
        stored = np.lib.format.open_memmap(path, mode="r")
        features = stored.astype(np.float32, casting="same_kind", subok=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not an array of numbers ({error}). Save it again.") from None
    if features.ndim != 2 or not features.any() or not np.isfinite(features).all():
        raise InputError(
            f"{path}: an array of shape {features.shape}. Save regions × features, all finite and "
            "not all zero."
        )
    return np.asarray(features[features.any(1)])


def most_regions(frames: Iterable[Frame]) -> int:
    """Of one frame, be they boxes or precomputed features."""
    return max(len(f.boxes if is_image(f.path) else read_features(f.path)) for f in frames)


def list_precomputed(data: ReportsData, problems: list[str]) -> Iterator[Frame]:
    assert data.root is not None
    splits: dict[str, tuple[str, str]] = {}
    for domain in DOMAINS:
        folder = data.root / data.folder(domain)
        if domain == "target" and not (data.target.folder or folder.exists()):
            continue
        for split in SPLITS:
            listing = folder / f"captions_{split}.json"
            if split == "test" and not listing.exists():
                continue
            for relative, caption in _read_listing(listing, problems):
                sequence = str(PurePosixPath(data.folder(domain), relative.parts[0]))
                first = splits.setdefault(sequence, (domain, split))
                if first != (domain, split):
                    problems.append(
                        f"{listing}: the sequence {sequence} is also in {' '.join(first)}. A "
                        "sequence belongs to one split: remove it from the other."
                    )
                elif not (folder / relative).is_file():
                    problems.append(f"{folder / relative}: no such file. Correct {listing.name}.")
                else:
                    yield Frame(domain, split, sequence, folder / relative, caption, [], [])


def _read_listing(path: Path, problems: list[str]) -> Iterator[tuple[PurePosixPath, str]]:
    remedy = 'Give a list of {"id_path": "SEQUENCE/FRAME.npy", "caption": "..."}.'
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"over {MOST_BYTES:,} bytes")
        entries = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        problems.append(f"{path}: cannot be read ({error}). {remedy}")
        return
    if not isinstance(entries, list) or not entries:
        problems.append(f"{path}: lists no frames. {remedy}")
        return
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"id_path": str(name), "caption": str(caption)}:
                relative = PurePosixPath(name.replace("\\", "/"))
                if relative.is_absolute() or ".." in relative.parts or len(relative.parts) < 2:
                    problems.append(f"{path}: {name!r} is not in a sequence's folder. {remedy}")
                elif fault := caption_fault(caption):
                    problems.append(f"{path}: entry {number}: {fault}")
                else:
                    yield relative, caption
            case _:
                problems.append(f"{path}: entry {number} lacks id_path or caption. {remedy}")
