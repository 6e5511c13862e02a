import csv

import numpy as np
import pytest
from PIL import Image

import trocar
from trocar import InputError
from trocar_spaces import load_space
from trocar_trainables.pipeline import SPLITS

IDS = np.tile(np.array([0, 1, 2, 255], np.uint8).repeat(16), (64, 1))


def draw(folder, frame, mask, pixels=IDS, videos=4):
    rng = np.random.default_rng(0)
    for v in range(1, videos + 1):
        for n in range(4):
            noise = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
            split = {1: "test", 2: "Validation"}.get(v, "train")
            for name, content in ((frame, noise), (mask, pixels)):
                path = folder / name.format(v=v, n=n, split=split)
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(content).save(path)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("frame", "mask", "video"),
    [
        ("images/video{v}_{n}.jpg", "masks/video{v}_{n}.png", "video1"),
        ("Video0{v}/Images/frame{n}.PNG", "Video0{v}/Labels/frame{n}.png", "video01"),
        ("frames/opé {v}/{n}.png", "ground_truth/opé {v}/{n}.png", "opé 1"),
        ("my_seg/{v}/f{n}.png", "my_seg/{v}/f{n}_mask.png", "1"),
    ],
)
def test_layouts(tmp_path, frame, mask, video):
    draw(tmp_path, frame, mask)
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "._frame.png").touch()
    trocar.init(tmp_path)

    found = rows(tmp_path / "frames.csv")
    assert len(found) == 16
    assert found[0].pop("split") in SPLITS
    assert found[0] == {
        "image": frame.format(v=1, n=0),
        "mask": mask.format(v=1, n=0),
        "video": video,
    }
    assert len({row["video"] for row in found}) == 4
    assert [row["id"] for row in rows(tmp_path / "classes.csv")] == ["0", "1", "2"]


def test_the_space_runs_from_another_folder_with_color_masks(tmp_path):
    colors = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)[IDS % 3]
    draw(tmp_path / "my data", "images/seq_{v}/{n}.png", "masks/seq_{v}/{n}.png", colors)
    space = trocar.init(tmp_path / "my data", out=tmp_path / "work")

    assert rows(tmp_path / "work/classes.csv")[2] == {
        "id": "2",
        "name": "class 2",
        "color": "#ff0000",
    }
    with Image.open(tmp_path / "work/trocar-preview.png") as preview:
        shown = {color for _, color in preview.getcolors(preview.width * preview.height)}
    assert {(255, 0, 0), (0, 0, 255)} <= shown
    overrides = ["params.backbone=test_vit", "params.weights=none", "budget.epochs=1"]
    assert 0 <= trocar.train(space, overrides, home=tmp_path / "home")["value"] <= 1
    with pytest.raises(InputError, match="already has"):
        trocar.init(tmp_path / "my data", out=tmp_path / "work")


def test_the_users_splits_are_kept(tmp_path):
    draw(tmp_path, "{split}_set/images/case{v}-{n}.png", "{split}_set/masks/case{v}-{n}.png")
    trocar.init(tmp_path)
    splits = {row["video"]: row["split"] for row in rows(tmp_path / "frames.csv")}
    assert splits == {"case1": "test", "case2": "val", "case3": "train", "case4": "train"}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"all": 2}, [1, 1, 0]),
        ({"all": 5}, [3, 1, 1]),
        ({"all": 6}, [4, 1, 1]),
        ({"all": 9}, [6, 2, 1]),
        ({"all": 10}, [5, 2, 3]),
        ({"all": 40}, [26, 8, 6]),
        ({"train": 4, "val": 2}, [4, 2, 0]),
        ({"train": 5, "val": 2}, [5, 2, 0]),
        ({"train": 10, "val": 30}, [7, 30, 3]),
        ({"train": 10, "test": 4}, [8, 2, 4]),
        ({"train": 9, "val": 1, "test": 2}, [9, 1, 2]),
    ],
    ids=str,
)
def test_three_videos_go_to_test_where_half_still_train(tmp_path, capsys, folders, expected):
    for name in folders:
        video = f"case{len(name)}0{{v}}"
        draw(tmp_path / name, f"{video}/{{n}}.png", f"{video}/{{n}}_mask.png", videos=folders[name])
    trocar.init(tmp_path)

    found = rows(tmp_path / "frames.csv")
    videos = {(row["video"], row["split"]) for row in found}
    assert [sum(split == each for _, split in videos) for each in SPLITS] == expected
    assert all(row["image"].startswith(("all", "train", row["split"])) for row in found)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "{} train, {} val, {} test".format(*expected) in said
    assert ("gate needs 3 test videos" in said) == (expected[2] < 3)


def test_a_rare_class_reaches_every_split(tmp_path):
    names = ("images/video{v}_{n}.png", "masks/video{v}_{n}.png")
    draw(tmp_path, *names, IDS % 2, videos=20)
    draw(tmp_path, *names, IDS % 3, videos=3)
    trocar.init(tmp_path)
    assert {row["split"] for row in rows(tmp_path / "frames.csv")[:12]} == set(SPLITS)


def test_it_asks_for_a_pattern_and_never_splits_by_frame(tmp_path):
    draw(tmp_path, "images/{v}_{n}.png", "masks/{v}_{n}.png")
    with pytest.raises(InputError, match="give --video-pattern"):
        trocar.init(tmp_path)
    with pytest.raises(InputError, match="16 videos in 16 frames"):
        trocar.init(tmp_path, video_pattern=r"(\d+_\d+)")
    assert not (tmp_path / "frames.csv").exists()

    trocar.init(tmp_path, video_pattern="([^/_]+)_[^/]*$")
    assert {row["video"] for row in rows(tmp_path / "frames.csv")} == set("1234")


def test_a_missing_mask_is_named(tmp_path):
    draw(tmp_path, "images/video{v}_{n}.png", "masks/video{v}_{n}.png")
    (tmp_path / "masks/video2_1.png").unlink()
    with pytest.raises(InputError, match=r"without labels \(images/video2_1\.png\)"):
        trocar.init(tmp_path)


def test_several_kinds_of_mask_and_unlabelled_folders(tmp_path):
    draw(tmp_path, "seq_{v}/right_frames/{n}.png", "seq_{v}/f{n}_color_mask.png")
    draw(tmp_path, "seq_{v}/f{n}.png", "seq_{v}/f{n}_mask.png")
    draw(tmp_path, "seq_{v}/f{n}.png", "seq_{v}/f{n}_dense_mask.png", (IDS % 3) * 85 + 85)
    with pytest.raises(InputError, match="several kinds of mask"):
        trocar.init(tmp_path)

    trocar.init(tmp_path, masks="*_dense_mask.png")
    found = rows(tmp_path / "frames.csv")
    assert (len(found), found[0]["mask"]) == (16, "seq_1/f0_dense_mask.png")
    assert [row["id"] for row in rows(tmp_path / "classes.csv")] == ["85", "170", "255"]


def test_folders_that_are_not_videos_are_not_taken_for_them(tmp_path):
    for kind in ("smoke", "clear"):
        draw(tmp_path, f"images/{kind}/A{{v}}_{{n}}.png", f"masks/{kind}/A{{v}}_{{n}}.png")
    with pytest.raises(InputError, match="give --video-pattern"):
        trocar.init(tmp_path)


@pytest.mark.parametrize("listed", ["GPU 0: A100", "No devices were found"])
def test_the_space_fits_the_machine(tmp_path, monkeypatch, listed):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    draw(tmp_path / "my data", "images/seq_{v}/{n}.png", "masks/seq_{v}/{n}.png", IDS)
    space = load_space(trocar.init(tmp_path / "my data"))
    assert (space.name, space.data["root"]) == ("my-data", str(tmp_path / "my data"))
    assert space.params.get("freeze", False) == listed.startswith("No")
    assert space.params["resolution"] == max(32, *IDS.shape)
