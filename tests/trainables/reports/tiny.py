"""The whole chain at a size that trains in a fraction of a second."""

import csv
import json
import shutil

import numpy as np

from trocar_trainables.pipeline import Context
from trocar_trainables.reports.pipeline import Reports

DATA = Reports.Data(format="synthetic", synthetic_frames=4)
SIZES = {
    "extractor": {
        "backbone": "test_resnet",
        "crop_size": 16,
        "epochs": 1,
        "balanced_epochs": 1,
        "memory": 4,
        "crops_per_class": 6,
    },
    "captioner": {
        "width": 16,
        "layers": 2,
        "heads": 2,
        "feed_forward": 16,
        "memory_slots": 2,
        "epochs": 2,
        "batch_size": 12,
        "learning_rate": 0.01,
        "warmup": 2,
    },
    "adaptation": {"batch_size": 12, "learning_rate": 0.01, "warmup": 2},
    "decoding": {"beam_size": 2, "max_length": 8},
}

PATCHES = {"name": "patches", "backbone": "test_vit", "weights": "none", "resolution": (128, 96)}


def arguments(
    cache,
    data=DATA,
    objective="val/target/cider",
    seed=0,
    heartbeat=lambda: None,
    checkpoint=None,
    **changes,
):
    params = {stage: sizes | changes.get(stage, {}) for stage, sizes in SIZES.items()}
    params = {"cpu_precision": "fp32"} | changes | params
    context = Context(
        data,
        "cpu",
        seed,
        3,
        cache,
        objectives=tuple(objective.split(",")),
        heartbeat=heartbeat,
        checkpoint=checkpoint,
    )
    return Reports.Params.model_validate(params), context


def tiny(*given, **named):
    return Reports(*arguments(*given, **named))


def saved(pipeline, folder):
    folder.mkdir()
    pipeline.save(folder)
    return folder


def built(cache, stage):
    """The finished stages of one kind."""
    return [path for path in cache.glob(f"reports-{stage}/*") if not path.suffix]


def write_precomputed(root):
    """The authors' form, with features that give the caption away."""
    random = np.random.default_rng(0)
    captions = ["Forceps is idle.", "Scissors is cutting tissue."]
    for domain in ("source", "target"):
        for split, sequences in {"train": [1, 2], "val": [3, 4]}.items():
            entries = []
            for name, i in (
                (f"seq_{s}/f{i}_node_features.npy", i) for s in sequences for i in range(6)
            ):
                (root / domain / name).parent.mkdir(parents=True, exist_ok=True)
                np.save(root / domain / name, random.normal(2 * (i % 2) - 1, 0.1, (1 + i % 3, 8)))
                entries.append({"id_path": name, "caption": captions[i % 2]})
            (root / domain / f"captions_{split}.json").write_text(json.dumps(entries))
    return Reports.Data(format="precomputed", root=root)


def write_table(frames, root):
    """These frames as the `table` format's files, with a video for each sequence."""
    rows = [("image", "caption", "video")]
    for frame in frames:
        video = frame.sequence.replace("/synthetic_", "-")
        (root / video).mkdir(parents=True, exist_ok=True)
        shutil.copy(frame.path, root / video)
        rows.append((f"{video}/{frame.path.name}", frame.caption, video))
    with (root / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root
