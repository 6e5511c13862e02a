"""The column `continues`, which joins videos into operations."""

import pandas as pd
import pytest

from tests.trainables.segmentation.scenes import context_of, write_scenes
from trocar_trainables import InputError
from trocar_trainables.segmentation.pipeline import Segmentation


@pytest.fixture
def context(tmp_path):
    return context_of(write_scenes(tmp_path / "data"))


def rewrite(context, continues, change=lambda frames: frames):
    file = context.data.root / "frames.csv"
    frames = pd.read_csv(file)
    change(frames.assign(continues=frames.video.map(continues))).to_csv(file, index=False)


def listed(context, field):
    videos = Segmentation.list_videos(context.data, context.cache)
    return {video.name: getattr(video, field) for video in videos}


def test_parts_lead_to_the_first_and_leave_the_fingerprint_alone(context):
    before = Segmentation.inspect(context.data, context.cache).fingerprint
    rewrite(context, {"f": "B", "b": "a", "c": "d", "d": "c", "e": "elsewhere"})
    assert list(listed(context, "operation").values()) == ["a", "a", "c", "c", "elsewhere", "a"]
    assert Segmentation.inspect(context.data, context.cache).fingerprint == before


@pytest.mark.parametrize(
    ("name", "continues", "operation"),
    [
        ("test/instrument_dataset_1", "", "instrument_dataset_1"),
        ("test/instrument_dataset_1", "test/instrument_dataset_1", "test/instrument_dataset_1"),
        # EndoVis 2018's test sequences only share their names with the training ones.
        ("test/seq_1", "", "test/seq_1"),
    ],
)
def test_endovis_2017s_test_sequences_need_no_column(context, name, continues, operation):
    rewrite(context, {"f": continues}, lambda frames: frames.replace({"video": {"f": name}}))
    assert listed(context, "operation")[name] == operation


def test_no_split_or_fold_divides_an_operation(context):
    rewrite(context, {"c": "a"})
    with pytest.raises(InputError, match=r"'a' \(train\) and 'c' \(val\) are parts of one"):
        Segmentation.inspect(context.data, context.cache)
    rewrite(context, {"b": "a", "d": "c", "e": "c"})
    assert sorted(Segmentation.deal_folds(context, 2)) == [["a", "b"], ["c", "d", "e"]]
    rewrite(context, dict.fromkeys("bcde", "a"), lambda frames: frames.drop(columns="split"))
    splits = listed(context, "split")
    assert len({splits[video] for video in "abcde"}) == 1


def test_a_video_continues_only_one(context):
    rewrite(context, {}, lambda frames: frames.assign(continues=frames.image))
    with pytest.raises(InputError, match=r"continues 'images/a0\.png' in an earlier row"):
        listed(context, "name")
