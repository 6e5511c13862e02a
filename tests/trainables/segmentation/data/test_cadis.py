import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from trocar_trainables import InputError
from trocar_trainables.segmentation.data.dataset import load_dataset
from trocar_trainables.segmentation.data.formats.cadis import read_cadis, task_classes
from trocar_trainables.segmentation.data.settings import SegmentationData

RAW = np.arange(36, dtype=np.uint8).reshape(6, 6)


def frame_paths(root, name):
    folder = root / f"Video{int(name.split('_')[0].removeprefix('Video')):02}"
    for kind in ("Images", "Labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    return folder / "Images" / name, folder / "Labels" / name


@pytest.fixture
def cadis(tmp_path):
    random = np.random.default_rng(0)
    for video in range(1, 26):
        for frame in (90, 100):
            image, mask = frame_paths(tmp_path / "CaDIS", f"Video{video}_frame{frame:06}.png")
            Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8)).save(image)
            Image.fromarray(RAW).convert(["L", "RGB", "RGBA"][video % 3]).save(mask)
            image.with_name(f"._{image.name}").touch()
    return tmp_path / "CaDIS"


def load(root, **settings):
    data = SegmentationData(format="cadis", root=root, **settings)
    return load_dataset(data, root.parent / "cache")


@pytest.mark.parametrize("task", [1, 2, 3])
def test_tasks_match_golden(golden, cadis, task):
    expected = golden("cadis_frames")["tasks"][f"task{task}"]
    assert [task_classes(task)[1][str(raw)] for raw in range(36)] == expected["raw_to_task"]
    dataset = load(cadis, task=task)
    counts = np.bincount(expected["raw_to_task"])[: len(expected["class_names"])]
    assert (dataset.pixels("train") == counts).all()
    names = {"anatomies": "anatomy", "others": "other"}
    assert dataset.groups() == {names.get(k, k): each for k, each in expected["groups"].items()}
    if task == 3:
        assert dataset.names == golden("cadis_frames")["raw_classes"][:25]


def test_both_of_the_papers_splits(cadis):
    original, merged = load(cadis), load(cadis, splits="merged")
    assert original.videos("val") == ["Video05", "Video07", "Video16"]
    assert original.videos("test") == ["Video02", "Video12", "Video22"]
    assert [len(merged.videos(split)) for split in ("train", "val", "test")] == [19, 6, 0]


def test_a_corrected_mask_brings_its_frame_back(cadis, tmp_path):
    blacklist = tmp_path / "data.csv"
    blacklist.write_text(
        ",img_path,blacklisted\n0,Video01/Images/Video1_frame000090.png,1\n"
        "1,Video01\\Images\\Video1_frame000100.png,1\n2,Video03/Images/Video3_frame000090.png,2\n"
    )
    assert len(load(cadis, blacklist=blacklist).frames("train")) == 36
    (tmp_path / "corrected").mkdir()
    Image.new("L", (6, 6), 4).save(tmp_path / "corrected/Video1_frame000090.png")
    pixels = load(cadis, blacklist=blacklist, relabelled=tmp_path / "corrected").pixels("train")
    assert (len(pixels), pixels[0, 4]) == (37, 36)


def test_frame_counts_match_golden(golden, tmp_path):
    recorded = golden("cadis_frames")
    flagged = {*recorded["blacklisted"], *recorded["relabelled"]}
    for video, count in recorded["frames_per_video"].items():
        names = [name for name in flagged if name.startswith(f"Video{video}_")]
        for name in names + [f"Video{video}_frame9{n}.png" for n in range(count - len(names))]:
            for path in frame_paths(tmp_path, name):
                path.touch()
    blacklist, corrected = tmp_path / "data.csv", tmp_path / "corrected"
    # As published: 1 for a mislabelled frame, 2 for any other that has a corrected mask.
    values = dict.fromkeys(recorded["relabelled"], 2) | dict.fromkeys(recorded["blacklisted"], 1)
    rows = [
        f"{number},{path.relative_to(tmp_path)},{values.get(path.name, 0)}"
        for number, path in enumerate(tmp_path.glob("*/Images/*"))
    ]
    assert Counter(row[-1] for row in rows) == {"0": 4470, "1": 179, "2": 21}
    blacklist.write_text("\n".join([",img_path,blacklisted", *rows]))
    corrected.mkdir()
    for name in recorded["relabelled"]:
        (corrected / name).touch()
    sizes = {}
    for case, settings in {
        "unfiltered": {},
        "blacklist": {"blacklist": blacklist},
        "blacklist_and_relabelled": {"blacklist": blacklist, "relabelled": corrected},
    }.items():
        data = SegmentationData(format="cadis", root=tmp_path, **settings)
        splits = [frame.split for frame in read_cadis(tmp_path, data).frames]
        expected = golden("repeat_factors")["frame_counts"][case]
        sizes[case] = [splits.count(split) for split in ("train", "val", "test")]
        assert sizes[case] == [expected[split] for split in ("train", "val", "test")]
    assert sizes["blacklist"] == [3490, 511, 490]
    assert sizes["blacklist_and_relabelled"] == [3505, 515, 490]


def test_faults_and_partial_copies_are_named(cadis, tmp_path):
    shutil.rmtree(cadis / "Video25")
    assert "no frames in Video25" in load(cadis).notes[0]
    with pytest.raises(InputError, match="holds Video01 to Video25"):
        load(cadis / "Video01")
    with pytest.raises(InputError, match="no mask is named after a frame"):
        load(cadis, relabelled=tmp_path / "absent")
    (cadis / "Video03/Labels/Video3_frame000090.png").unlink()
    with pytest.raises(InputError, match=r"Video3_frame000090\.png: no such mask"):
        load(cadis)
