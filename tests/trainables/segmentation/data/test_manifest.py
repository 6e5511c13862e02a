import os
import shutil
import tracemalloc
import unicodedata

import numpy as np
import psutil
import pyarrow as pa
import pytest
from PIL import Image
from pydantic import ValidationError

from tests.trainables.segmentation.scenes import NAMES, context_of, rewrite
from trocar_trainables import InputError
from trocar_trainables.media.dealing import deal_videos, default_sizes
from trocar_trainables.segmentation.checking import summarize
from trocar_trainables.segmentation.data.dataset import load_dataset
from trocar_trainables.segmentation.data.settings import SegmentationData
from trocar_trainables.segmentation.training.batches import FrameStore


def load(root, **settings):
    data = SegmentationData(root=root, **{"ignore": [255]} | settings)
    return load_dataset(data, root.parent / "cache")


def problems_of(root, **settings):
    with pytest.raises(InputError) as caught:
        load(root, **settings)
    return caught.value.problems


def windows_tables(root):
    for name in ("frames.csv", "classes.csv"):
        header, body = (root / name).read_text().replace(",", ";").split("\n", 1)
        body = body.replace("/", "\\").replace(";val", ";Validation").replace("5;C", "5.0;C")
        text = f"Study 7\n\n{header.upper().replace(';', ' ; ')}\n{body};;\n"
        (root / name).write_text(text, "utf-8-sig", newline="\r\n")


def names_from_a_mac(root):
    folder = (root / "images").rename(root / unicodedata.normalize("NFD", "mes clichés"))
    rewrite(root / "frames.csv", "images/", "./mes clichés/")
    (folder / "a0.png").rename(folder / "a0.PNG")
    for litter in (".DS_Store", "._a1.png"):
        (folder / litter).write_text("x")


def frames_with_alpha(root):
    for path in (root / "images").iterdir():
        Image.open(path).convert("RGBA").save(path)


def color_masks(root):
    colors = np.full((256, 3), 255, np.uint8)
    colors[[0, 5, 9]] = [[0, 0, 0], [255, 0, 0], [0, 0, 200]]
    for path in (root / "masks").iterdir():
        Image.fromarray(colors[np.asarray(Image.open(path))]).save(path)
    lines = (root / "classes.csv").read_text().splitlines()
    cells = ["Colour", "#000000", '"(255, 0, 0)"', "0 0 200"]
    (root / "classes.csv").write_text("\n".join(map(",".join, zip(lines, cells, strict=True))))


def read_only(root):
    for path in (*root.rglob("*"), root):
        path.chmod(0o555)


@pytest.mark.parametrize(
    "save", [windows_tables, names_from_a_mac, frames_with_alpha, color_masks, read_only]
)
def test_data_as_people_save_it_reads_like_clean_data(context, root, save):
    save(root)
    files = set(root.rglob("*"))
    found = summarize(load(root, ignore=[255, "#FFFFFF"]))
    assert found == summarize(load(context.data.root))
    assert set(root.rglob("*")) == files


def repaint(root, levels, colors, mode):
    """Give the ids 0, 5 and 9 these grey levels in the masks, and these in classes.csv."""
    table = np.full(256, 255, np.uint8)
    table[[0, 5, 9]] = levels
    for path in (root / "masks").iterdir():
        Image.fromarray(table[np.asarray(Image.open(path))]).convert(mode).save(path)
    lines = (root / "classes.csv").read_text().splitlines()
    cells = ["color", *(f"{level} {level} {level}" for level in colors)]
    (root / "classes.csv").write_text("\n".join(map(",".join, zip(lines, cells, strict=True))))


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
@pytest.mark.parametrize(
    ("levels", "colors"), [((50, 9, 5), (50, 9, 5)), ((0, 5, 9), (60, 0, 5))], ids=["greys", "ids"]
)
def test_the_other_masks_decide_if_a_grey_is_an_id_or_a_color(root, mode, levels, colors):
    Image.new("L", (50, 36), 5).save(root / "masks/a0.png")
    expected = load(root).fingerprint()
    repaint(root, levels, colors, mode)
    assert load(root).fingerprint() == expected


def test_a_stray_grey_does_not_turn_a_masks_colors_into_ids(root):
    repaint(root, (50, 9, 5), (50, 9, 5), "RGB")
    Image.fromarray(np.uint8([[0] * 25 + [9] * 25] * 36)).convert("RGB").save(root / "masks/a0.png")
    assert "a0.png: undeclared colour '#000000'" in problems_of(root)[0]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_16_bit_frames_are_scaled_by_the_brightest_of_them_all(root, bits):
    for path in (root / "images").iterdir():
        levels = np.asarray(Image.open(path).convert("L")) // (8 if path.stem == "a0" else 1)
        Image.fromarray(levels).save(path)
    expected = load(root).fingerprint()
    for path in (root / "images").iterdir():
        Image.fromarray(np.asarray(Image.open(path), np.uint16) << bits - 8).save(path)
    dataset = load(root)
    assert dataset.fingerprint() == expected
    assert dataset.read_frame(dataset.samples[0][0]).max() < 32
    assert any(f"use {bits} bits" in note for note in dataset.notes) == (bits < 16)


def test_the_fingerprint_follows_content_and_splits(root):
    seen = {load(root).fingerprint()}
    rewrite(root / "frames.csv", "c,val", "c,test")
    seen.add(load(root).fingerprint())
    Image.new("L", (50, 36)).save(root / "masks/a0.png")
    seen.add(load(root).fingerprint())
    seen.add(load(root, ignore=[255, 9]).fingerprint())
    assert len(seen) == 4


def test_a_second_look_decodes_nothing(root):
    data, decoded = SegmentationData(root=root, ignore=[255]), []
    for _ in range(2):
        load_dataset(data, root.parent / "cache", lambda: decoded.append(1))
    assert len(decoded) == 16


def test_checking_and_caching_hold_few_frames_in_memory(root):
    for path in root.glob("*/*.png"):
        Image.open(path).resize((500, 360), Image.Resampling.NEAREST).save(path)
    pa.array([b""])  # Arrow imports pandas for its first array.
    tracemalloc.start()
    FrameStore(load(root), "train", (500, 360), context_of(root))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * 500 * 360 * 3


def test_ignoring_a_declared_class_removes_it(root):
    assert load(root, ignore=[5, 255]).names == [NAMES[0], NAMES[2]]


def test_every_fault_is_listed_at_once(root):
    (root / "masks/a0.png").unlink()
    (root / "images/a1.png").write_bytes((root / "images/a1.png").read_bytes()[:300])
    Image.new("L", (20, 10)).save(root / "masks/a2.png")
    Image.new("L", (50, 36), 7).save(root / "masks/a3.png")
    shutil.copy(root / "images/b0.png", root / "images/c0.png")
    rewrite(root / "frames.csv", "d1.png,d,val", "d1.png,D,test")
    rewrite(root / "frames.csv", "e1.png,e,val", "e1.png,,holdout")
    rewrite(root / "frames.csv", "images/f1", "images/f0")
    expected = [
        "line 2: the mask masks/a0.png is missing",
        "line 15: the video is empty",
        "line 15: the split is 'holdout'",
        "images/f0.png is listed twice",
        "a1.png: not a whole image",
        "a2.png: 20×10 pixels, but its frame a2.png has 50×36",
        "a3.png: undeclared id 7",
        "c0.png (val) is the same picture as",
        "video 'd' is in val",
    ]
    for part, problem in zip(expected, problems_of(root), strict=True):
        assert part in problem


def test_a_no_break_space_does_not_hide_a_video_in_two_splits(root):
    rewrite(root / "frames.csv", ",a,train", ",case 1,train")
    rewrite(root / "frames.csv", ",c,val", ",case\xa01,val")
    assert "video 'case 1' is in train" in problems_of(root)[0]


def test_a_fault_of_many_files_takes_one_line(root):
    [problem] = problems_of(root, ignore=[])
    assert "a2.png and 13 more: undeclared id 255" in problem


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("classes.csv", "5,", "0,", "line 3: the id 0 is taken"),
        ("classes.csv", "5,", "five,", "'five' is not an id"),
        ("classes.csv", "5,", "5.000,", "'5.000' is not an id"),
        ("classes.csv", "tool $1", "background", "the name 'background' is taken"),
        ("classes.csv", "tool $1", "", "class 9 has no name"),
        ("frames.csv", ",val", ",test", "no labelled frame is in the val split"),
        ("frames.csv", "video", "clip", "no header row"),
        ("frames.csv", "images/a0", "C:\\data\\images\\a0", "give its path from"),
    ],
)
def test_bad_tables(root, file, old, new, cause):
    rewrite(root / file, old, new)
    assert cause in problems_of(root)[0]


def test_blank_frames_and_missing_classes_are_only_notes(root):
    for name in ("a0.png", "f0.png", "f1.png"):
        Image.new("RGB", (50, 36)).save(root / "images" / name)
        Image.new("L", (50, 36)).save(root / "masks" / name)
    summary = summarize(load(root))
    assert summary.notes[0].startswith("3 blank frames")
    assert summary.notes[1] == f"No test frame shows {NAMES[1]}, {NAMES[2]}."
    assert summary.tables[0].rows == [["train", 8, 2, 1], ["val", 6, 3, 0], ["test", 2, 1, 2]]
    assert summary.tables[1].rows[2][:3] == [9, NAMES[2], 87.5]


def test_huge_files_are_refused_unread_beside_the_other_faults(root):
    for name in ("images/a0.png", "masks/c1.png"):
        os.truncate(root / name, 6 << 30)
    (root / "images/b0.png").write_text("nothing")
    before = psutil.Process().io_counters().read_chars
    huge, other = problems_of(root)
    assert psutil.Process().io_counters().read_chars - before < 1 << 27
    assert f"{root}/images/a0.png, {root}/masks/c1.png: over 500 MB" in huge
    assert "b0.png: not a whole image" in other


def test_without_a_split_column_the_seed_deals_whole_videos(root):
    rewrite(root / "frames.csv", "split", "unused")
    dealt = [tuple(load(root, seed=seed).videos("val")) for seed in (0, 0, 1, 2)]
    assert dealt[0] == dealt[1]
    assert len(set(dealt)) > 1
    # Stored sweeps were scored on this deal.
    assert ["".join(load(root).videos(split)) for split in ("train", "val", "test")] == [
        "bce",
        "df",
        "a",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_rare_classes_reach_every_split(seed):
    shows = {str(video): video // 3 == np.arange(4) for video in range(40)}
    dealt = deal_videos(shows, default_sizes(40), seed)
    assert len(dealt) == 40
    for label in range(4):
        assert {dealt[video] for video in shows if shows[video][label]} == {"train", "val", "test"}


def test_data_settings():
    data = SegmentationData(root="data", ignore=[7, "#FF0000"])
    assert SegmentationData.model_validate(data.model_dump(mode="json")) == data
    with pytest.raises(ValidationError, match=r"add data\.root=FOLDER"):
        SegmentationData()
    with pytest.raises(ValidationError, match="CaDIS only"):
        SegmentationData(root="data", task=3)


def test_synthetic_scenes_say_so_and_have_a_rare_class(tmp_path):
    dataset = load_dataset(SegmentationData(format="synthetic"), tmp_path)
    assert "synthetic" in dataset.notes[0]
    assert [len(dataset.videos(split)) for split in ("train", "val", "test")] == [16, 6, 3]
    assert [dataset.names[label] for label in dataset.groups()["rare"]] == ["knife"]


def test_the_faults_of_endoscapes_are_found(reference, tmp_path):
    data = SegmentationData(root=reference / "data/endoscapes", ignore=[255])
    with pytest.raises(InputError, match=r"(?s)153_32700\.png: undeclared id 7.*22 blank frames"):
        load_dataset(data, tmp_path)
