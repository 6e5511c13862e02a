"""Exports of a head that is not built in."""

import shutil
import sys

import pytest
import torch

from tests.trainables.segmentation.scenes import contents, pipeline_of
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.segmentation.inference import exporting
from trocar_trainables.segmentation.pipeline import Segmentation

LAB = {
    "lab/__init__.py": "from .heads import Mine",
    "lab/parts/gain.py": "GAIN = 2",
    "lab/parts/shift.py": "SHIFT = 1",
    "lab/unused.py": "",
    "lab_folders.py": "DATA = '/patients'",
    "lab_modes.py": "import enum\nclass Mode(enum.Enum):\n    FINE = 'fine'\n    COARSE = 'coarse'",
    "lab/heads.py": """
from __future__ import annotations
from pathlib import Path
import torch, lab.parts.gain, yaml
from lab_modes import *
import trocar
from trocar import sweep
from trocar import InputError
from trocar_trainables.segmentation.models.heads import UPerNet, resize
try:
    import not_installed
except ImportError:
    pass

class Mine(UPerNet):
    def __init__(
        self, channels, classes, mode: Mode, cells: tuple[int, int] = (1, 1),
        start: Path | None = None, activation=torch.nn.ReLU,
    ):
        super().__init__(channels, classes, width=4)
        assert mode is Mode.FINE and cells == (5, 7) and InputError
        self.cells, self.activation, self.tied = cells, activation(), self.classifier
        self.register_buffer("noise", torch.randn(classes, 1, 1), persistent=False)

    def forward(self, features):
        import lab.parts.shift as shift
        logits = resize(super().forward(features), self.cells) + self.noise
        return self.activation(logits) * lab.parts.gain.GAIN + shift.SHIFT

if __name__ == "__main__":
    import lab_folders
    trocar.sweep("/patients/space.yaml")
""",
}
HEAD = """
import importlib, pathlib, torch
{top}

class Head(torch.nn.Module):
    def __init__(self, channels, classes, prior: pathlib.Path | None = None):
        super().__init__()
        self.classifier = torch.nn.Conv2d(channels[0], classes, 1)
        self.shift = {shift}

    def forward(self, features):
        return self.classifier(features[0]) + self.shift
"""


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Writes the user's modules, in place of any earlier ones."""

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0].split("_")[0] == "lab"]:
            del sys.modules[name]

    def write(files, folder="code"):
        forget()
        shutil.rmtree(tmp_path / folder, ignore_errors=True)
        for name, text in files.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path / folder)

    yield write
    forget()


def test_a_head_travels_with_its_modules_beside_another_of_the_same_name(
    context, tmp_path, write_modules, monkeypatch
):
    head = {"name": "lab:Mine", "mode": "fine", "cells": [5, 7], "start": tmp_path / "start.pt"}
    exports = [tmp_path / "first", tmp_path / "second"]
    for export, gain in zip(exports, (2, 3), strict=True):
        write_modules(LAB | {"lab/parts/gain.py": f"GAIN = {gain}"})
        pipeline = pipeline_of(context, head=head)
        metrics = pipeline.step()
        pipeline.export(export)
        # One new process shows that it needs no trocar, and each takes seconds.
        monkeypatch.setattr(exporting, "_fault_in_isolation", lambda *_: None)
    write_modules({})

    files = contents(exports[0])
    assert {"unused.py", "lab_folders.py"}.isdisjoint(name.name for name in files)
    for private in ("/patients", str(tmp_path)):
        assert not any(private.encode() in content for content in files.values())
    Segmentation.ensemble(exports, tmp_path / "both")
    first, second, both = map(ModelInfo.read, [*exports, tmp_path / "both"])
    assert set(both.requirements) == {*exporting._REQUIREMENTS, "pyyaml"}
    assert first.probe != pytest.approx(second.probe, abs=1e-2)
    random = torch.get_rng_state()
    probe = load_predictor(tmp_path / "both").probe()
    assert probe == pytest.approx(first.probe + second.probe, abs=1e-4)
    assert torch.equal(random, torch.get_rng_state())
    evaluation = Segmentation.evaluate(exports[1], context, "val")
    assert evaluation.metrics["val/miou"] == pytest.approx(metrics["val/miou"], abs=1e-3)


@pytest.mark.slow
def test_an_installed_head_becomes_a_requirement(context, tmp_path, write_modules):
    files = {
        "lab_library.py": HEAD.format(top="", shift=0),
        "lab_heads-1.0.dist-info/METADATA": "Name: lab-heads\nVersion: 1.0\n",
        "lab_heads-1.0.dist-info/top_level.txt": "lab_library",
    }
    write_modules(files, "site-packages")
    pipeline_of(context, head="lab_library:Head").export(tmp_path / "export")
    assert "lab-heads" in ModelInfo.read(tmp_path / "export").requirements
    assert not list((tmp_path / "export").rglob("lab_library.py"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "shift", "cause"),
    [
        ("import trocar", "len(trocar.spaces())", "'trocar' is not defined"),
        ("", "importlib.import_module('lab_shift').SHIFT", "it imports lab_shift,"),
        ("", "int(pathlib.Path(__file__).with_name('shift.txt').read_text())", r"shift\.txt"),
        ("", "int(prior.read_text())", r"without params\.head\.prior"),
        ("", "torch.randn(classes, 1, 1)", "other outputs.*register_buffer"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(context, tmp_path, write_modules, top, shift, cause):
    head = HEAD.format(top=top, shift=shift)
    write_modules({"lab.py": head, "lab_shift.py": "SHIFT = 1", "shift.txt": "1"})
    prior = tmp_path / "code/shift.txt"
    pipeline = pipeline_of(context, head={"name": "lab:Head", "prior": prior})
    with pytest.raises(InputError, match=f"lab:Head cannot be exported: .*{cause}"):
        pipeline.export(tmp_path / "export")
