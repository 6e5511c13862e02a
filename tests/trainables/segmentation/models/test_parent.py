"""Starting from an exported model."""

import pytest
import torch
from PIL import Image, ImageOps

from tests.trainables.segmentation.scenes import FROZEN, NAMES, context_of, pipeline_of, rewrite
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo

OCR = {"head": {"name": "ocr", "width": 4}}
STILL = {"learning_rate": 1e-12}


def exported(context, folder, **params):
    pipeline = pipeline_of(context, **params)
    pipeline.step()
    pipeline.export(folder)
    return pipeline


def test_classes_are_matched_by_name_and_training_frames_are_inherited(context, root, tmp_path):
    parent = exported(context, tmp_path / "parent", **OCR).network
    # Another hospital: other frames, another order, and a new class. It has as many as the width.
    (root / "classes.csv").write_text(f"id,name\n0,{NAMES[2]}\n3,new\n5,{NAMES[1]}\n9,other\n")
    rewrite(root / "frames.csv", ",a,", ",z,")
    for path in (root / "images").iterdir():
        ImageOps.invert(Image.open(path)).save(path)
    child = exported(
        context_of(root), tmp_path / "child", weights=tmp_path / "parent", **OCR, **STILL
    )

    for name in ("classifier", "auxiliary.1"):
        new, old = (each.head.get_submodule(name).weight for each in (child.network, parent))
        torch.testing.assert_close(new[[0, 2]], old[[2, 1]])
        assert not any(torch.allclose(new[1], row) for row in old)
    for part in ("backbone.model.conv1", "head.fuse.0"):
        new, old = (each.get_submodule(part).parameters() for each in (child.network, parent))
        torch.testing.assert_close([*new], [*old])
    theirs, ours = (set(ModelInfo.read(tmp_path / n).trained_frames) for n in ("parent", "child"))
    assert (len(theirs), len(ours), theirs < ours) == (8, 16, True)

    child.save(tmp_path)
    resumed = pipeline_of(context_of(root), weights=tmp_path / "gone", **OCR)
    resumed.load(tmp_path)
    resumed.export(tmp_path / "resumed")
    assert set(ModelInfo.read(tmp_path / "resumed").trained_frames) == ours


def test_a_frozen_transformer_carries_over_to_another_resolution(context, tmp_path):
    parent = exported(context, tmp_path, **FROZEN).network
    child = pipeline_of(context, **FROZEN | STILL | {"weights": tmp_path, "resolution": [96, 48]})
    child.step()
    torch.testing.assert_close([*child.network.parameters()], [*parent.parameters()])
    with pytest.raises(InputError, match="backbone is not a test_resnet"):
        pipeline_of(context, weights=tmp_path).step()
    with pytest.raises(InputError, match="not a segmentation model"):
        pipeline_of(context, weights=context.data.root).step()
