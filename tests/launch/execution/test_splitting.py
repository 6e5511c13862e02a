import pytest

from tests.trainables.segmentation.scenes import write_scenes
from trocar.execution.splitting import plan_splitting
from trocar.storage.home import Home
from trocar.store.header import Splitting
from trocar_spaces import load_space
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo


def test_what_a_parent_trained_on_is_never_validated_on(tmp_path):
    data = {"root": str(write_scenes(tmp_path / "data")), "ignore": [255]}
    space, home = load_space("demo", {"data": data, "confirm.folds": 3}), Home.at(tmp_path / "home")
    context = space.recipe({}, 0, home.cache).context("cpu")
    videos = {v.name: v.frames for v in space.capabilities.checking.videos(context)}
    seen = {"trained_frames": videos["c"][:1], "trained_videos": ["a"]}
    ModelInfo(classes=[], requirements=[], example=[], probe=[], **seen).write(tmp_path)

    splitting = plan_splitting(space, home, [str(tmp_path)])
    assert splitting.search == {"train": ["a", "b", "c"], "val": ["d", "e"]}
    assert sorted(splitting.folds) == [["b"], ["d"], ["e"]]
    assert sorted(splitting.videos) == list("abcde")
    assert plan_splitting(space, home, []).search is None
    # A sweep that began without that evidence resumes on the videos that it began with.
    assert plan_splitting(space, home, [str(tmp_path)], Splitting()).search is None

    names = {"trained_videos": list("cde")}
    ModelInfo(classes=[], requirements=[], example=[], probe=[], **names).write(tmp_path)
    with pytest.raises(InputError, match=r"c \(by its name alone; rename it"):
        plan_splitting(load_space("demo", {"data": data}), home, [str(tmp_path)])
