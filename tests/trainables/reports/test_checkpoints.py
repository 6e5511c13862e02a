"""Resuming and exporting from a checkpoint, after the cache has been deleted."""

import shutil

import pytest
import timm
import torch

from tests.trainables.reports.tiny import DATA, saved, tiny, write_precomputed


def restored(cache, checkpoint, **settings):
    pipeline = tiny(cache, checkpoint=checkpoint, **settings)
    pipeline.load(checkpoint)
    return pipeline


def exported(pipeline, folder):
    pipeline.export(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def stages(cache):
    kinds = {path.name.removeprefix("reports-") for path in cache.glob("reports-*")}
    return kinds & {"crops", "extractor", "features", "captioner"}


@pytest.mark.parametrize("kind", ["frames", "adversary", "precomputed"])
def test_a_checkpoint_exports_and_resumes_without_training_a_stage(kind, cache, tmp_path):
    settings = {"data": write_precomputed(tmp_path / "data") if kind == "precomputed" else DATA}
    if kind == "adversary":
        captioner = {"adversary": "dann", "architecture": "xlan"}
        settings |= {"objective": "val/source/cider", "captioner": captioner}
    trial, empty = tiny(cache, **settings), tmp_path / "cache"
    trial.step()
    checkpoint = saved(trial, tmp_path / "state")
    expected = exported(trial, tmp_path / "expected")

    for attempt in ("first", "second"):
        resumed = restored(empty, checkpoint, **settings)
        assert exported(resumed, tmp_path / attempt) == expected
    assert not stages(empty)

    shutil.rmtree(checkpoint)
    assert resumed.step() == trial.step()
    assert stages(empty) <= {"crops", "features"}
    again = restored(empty, saved(resumed, tmp_path / "next"), **settings)
    assert again.step() == trial.step()


def test_exporting_does_not_need_the_file_of_initial_weights(cache, tmp_path):
    extractor = {"method": "frozen", "weights": tmp_path / "weights.pth", "normalization": "timm"}
    torch.save(timm.create_model("test_resnet").state_dict(), extractor["weights"])
    trial = tiny(cache, extractor=extractor)
    checkpoint = saved(trial, tmp_path / "state")
    extractor["weights"].unlink()
    loaded = restored(tmp_path / "cache", checkpoint, extractor=extractor)
    assert exported(loaded, tmp_path / "loaded") == exported(trial, tmp_path / "expected")


def test_a_checkpoint_that_is_written_later_holds_its_own_epoch(cache, tmp_path):
    trial = tiny(cache)
    trial.step()
    write = trial.save_later(tmp_path)
    expected = trial.step()
    write()
    assert restored(cache, tmp_path).step() == expected


def test_a_new_trial_builds_its_stages_in_the_constructor(tmp_path):
    tiny(tmp_path)
    assert stages(tmp_path) == {"crops", "extractor", "features", "captioner"}
