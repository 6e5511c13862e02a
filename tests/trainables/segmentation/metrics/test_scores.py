import numpy as np
import pytest
import torch

from trocar_trainables.segmentation.metrics.iou import confusion_matrix, iou_metrics, scored_iou


def test_iou_matches_golden_but_leaves_absent_classes_out(golden):
    for case in golden("miou")["cases"]:
        count = case["num_classes"]
        confusion = sum(
            confusion_matrix(
                torch.tensor(batch["predictions"]), torch.tensor(batch["labels"]), count
            )
            for batch in case["batches"]
        )
        groups = golden("cadis_frames")["tasks"][f"task{case['task']}"]["groups"]
        scored = scored_iou(confusion.numpy(), None)
        metrics = iou_metrics(scored, [str(n) for n in range(count)], groups, "val")
        for label, iou in enumerate(case["iou"]):
            expected = None if label in case["absent_classes"] else pytest.approx(iou, abs=1e-6)
            assert metrics.get(f"val/iou/{label}") == expected
        members = {f"miou/{name}": groups[name] for name in ("anatomies", "instruments", "rare")}
        for name, labels in (members | {"miou": range(count)}).items():
            scored = len(set(labels) - set(case["absent_classes"]))
            expected = case[name.replace("/", "_")] * len(labels) / scored
            assert metrics[f"val/{name}"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (None, {"test/miou": 0.75}),
        (2, {"test/miou": 0.75}),
        (1, {"test/miou": 0.375, "test/miou/tools": 0.0, "test/iou/b": 0.0}),
    ],
)
def test_a_class_that_is_only_predicted_counts_in_version_1_alone(version, expected):
    iou = scored_iou(np.array([[3, 1, 0], [0, 0, 0], [0, 0, 0]]), version)
    metrics = iou_metrics(iou, "abc", {"tools": [1], "rare": [2], "none": []}, "test")
    assert metrics == {"test/iou/a": 0.75} | expected
