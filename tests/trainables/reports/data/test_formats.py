"""CholecT50 and a plain table, from `init` to what is read."""

import json
import re

import pytest
from PIL import Image

import trocar
from tests.trainables.reports.tiny import DATA, PATCHES, arguments, write_table
from trocar_spaces import load_space
from trocar_trainables.errors import InputError
from trocar_trainables.reports.data.cholect50 import NO_INSTRUMENT, read_labels
from trocar_trainables.reports.data.frames import read_annotation
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.starting import find_captions
from trocar_trainables.reports.data.table import read_videos
from trocar_trainables.reports.pipeline import Reports

CATEGORIES = {
    "instrument": {"0": "grasper", "4": "clipper"},
    "triplet": {"7": "clipper,clip,cystic_duct", "94": "grasper,null_verb,null_target"},
}


def action(triplet, instrument, box=(-1, -1, -1, -1)):
    return [triplet, instrument, 1.0, *box, -1, -1, 1.0, -1, -1, -1, -1, 0]


@pytest.fixture
def cholect50(tmp_path):
    """Only video 1 has boxes. Frame 3 of each has no entry."""
    root = tmp_path / "CholecT50"
    (root / "labels").mkdir(parents=True)
    for video in (1, 2, 110):
        box = [(0.25, 0.5, 0.5, 0.25)] * (video == 1)
        both = [action(94, 0, *box), action(7, 4, *box), action(7, 4, *box)]
        frames = {"40": [action(-1, -1)], "0": both, "2": both[1:]}
        labels = {"categories": CATEGORIES, "annotations": frames, "video": video}
        (root / f"labels/VID{video:02}.json").write_text(json.dumps(labels))
        (folder := root / f"videos/VID{video:02}").mkdir(parents=True)
        for number in (0, 2, 3, 40):
            image = Image.new("RGB", (40, 20), (video, number, 0))
            image.putpixel((0, 0), (255, 255, 255))
            image.save(folder / f"{number:06}.png")
    return root


def data_of(space):
    return Reports.Data(**load_space(space).data)


def test_cholect50_is_read_as_published(cholect50, cache):
    lists = {"train": [1, "VID02"], "val": [110]}
    data = Reports.Data(format="cholect50", root=cholect50, source=lists)
    frames = read_dataset(data, cache).frames
    assert [(frame.seconds, frame.caption) for frame in frames[:3]] == [
        (0, "clipper is clipping cystic duct, grasper is idle"),
        (2, "clipper is clipping cystic duct"),
        (40, NO_INSTRUMENT),
    ]
    assert (frames[1].classes, frames[1].boxes) == (
        ["tissue", "clipper"],
        [[0, 0, 39, 19], [10, 10, 29, 14]],
    )
    summary = Reports.inspect(data, cache)
    assert (summary.figures["frames"], summary.figures["videos"]) == (9, 3)
    assert "val/source/triplet_f1" in summary.metrics
    assert "val/target/cider" in summary.absent_metrics
    with pytest.raises(InputError, match=r"none for 4 frames of VID02, VID110.*regions=patches"):
        Reports.disk_use(*arguments(cache, data))
    assert Reports.disk_use(*arguments(cache, data, regions=PATCHES)).checkpoint


def test_cholect50_names_all_its_faults(cholect50, cache):
    (cholect50 / "videos/VID01/000002.png").unlink()
    (cholect50 / "labels/VID02.json").write_text('{"annotations": {}}')
    lists = {"train": [1, 2, 7, 110], "val": ["0110"]}
    with pytest.raises(InputError) as caught:
        read_dataset(Reports.Data(format="cholect50", root=cholect50, source=lists), cache)
    causes = [
        "such as 000002.png",
        "not CholecT50's labels",
        "no video '7'",
        "belongs to one split",
    ]
    assert all(a in b for a, b in zip(causes, caught.value.problems, strict=True))


def test_the_published_labels_give_the_reference_captions(reference):
    files = sorted((reference / "data/cholec-reports").glob("*/*/xml_new/*.xml"))
    labels = {
        path.stem[-2:]: read_labels(path)
        for path in (reference / "data/cholect50-labels").glob("*.json")
    }
    assert len(files) == 947
    for path in files:
        caption, classes, _ = labels[path.parents[1].name[-2:]][int(path.stem)]
        expected = read_annotation(path)
        assert (caption, set(classes)) == (expected.caption, set(expected.classes))


def test_init_recognises_cholect50(cholect50, cache, tmp_path, capsys):
    data = data_of(trocar.init(cholect50, val="VID02", out=tmp_path / "study"))
    assert "gate needs 3 test videos" in "".join(capsys.readouterr())
    assert (data.source.train, data.source.val) == (["1", "110"], ["2"])
    assert data.instruments == ["clipper", "grasper"]
    assert len(read_dataset(data, cache).frames) == 9


@pytest.fixture
def table(cache, tmp_path):
    return write_table(read_dataset(DATA, cache).frames[:32], tmp_path / "my study")


def test_init_recognises_a_table(table, cache):
    space = trocar.init(table)
    assert load_space(space).objective == ["val/source/cider"]
    figures = Reports.inspect(data_of(space), cache).figures
    assert (figures["frames"], figures["videos"], figures["splits"]["test"]) == (32, 8, 4)
    assert figures["instruments"] == ["forceps", "scissors", "suction"]
    with pytest.raises(InputError, match=r"already has space\.yaml"):
        trocar.init(table)


def test_a_table_as_a_spreadsheet_saves_it(table, cache):
    data, path = data_of(trocar.init(table)), table / "captions.csv"
    expected = read_dataset(data, cache).fingerprint
    header, *rows = path.read_text().splitlines()
    rows = [row.replace("/", "\\") for row in reversed(rows)]
    text = "\r\n".join(["Our frames,,", header.title(), *rows, "gone.png,,source-1", ",,"])
    path.write_text(re.sub(r", (?=\w+ is)", ",\n", text), "utf-8-sig", newline="")
    assert read_dataset(data, cache).fingerprint == expected


def test_a_table_gives_its_own_splits_and_times(table, cache):
    header, *rows = (table / "captions.csv").read_text().splitlines()
    rows = [
        f"{row},{'Valid' if 'source-2' in row else 'train'},{i / 2}" for i, row in enumerate(rows)
    ]
    (table / "captions.csv").write_text("\n".join([f"{header},split,seconds", *rows]))
    data = data_of(trocar.init(table))
    assert (data.source.val, data.source.test) == (["source-2"], [])
    assert [frame.seconds for frame in read_dataset(data, cache).select("val")] == [2, 2.5, 3, 3.5]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("source-1/frame000.png,again,source-1", "is also in .*line 2"),
        ("gone.png,hook is idle,source-1", "gone.png does not exist"),
        ("a.png,hook is idle,", "no video"),
        ('frame000,"hook, then grasper",source-1', "frame000 does not exist"),
        ('a.png,"hook\tsource-1\nb.png\tidle",source-1', "unclosed quote"),
        ('a.png,"hook,source-1\nb.png,idle",source-1', "unclosed quote"),
    ],
)
def test_a_faulty_row_is_named(row, cause, table, cache):
    data = data_of(trocar.init(table))
    with (table / "captions.csv").open("a") as file:
        file.write(row)
    with pytest.raises(InputError, match=f"line 34: .*{cause}"):
        read_dataset(data, cache)


def write_rows(folder, *rows):
    (folder / "captions.csv").write_text("\n".join(["image,caption,video,split", *rows]), "utf-8")
    return folder


def test_a_list_of_videos_replaces_only_its_own_split(tmp_path):
    splits = {"a": "train", "b": "train", "c": "val", "d": "test"}
    write_rows(tmp_path, *(f"{video}.png,hook,{video},{split}" for video, split in splits.items()))
    videos = data_of(trocar.init(tmp_path, val="a")).source
    assert (videos.train, videos.val, videos.test) == (["b", "c"], ["a"], ["d"])


def test_init_keeps_names_that_look_like_numbers(tmp_path):
    names = ["008", "1.10", "12e4", "Müller: 2"]
    write_rows(tmp_path, *(f"{row}.png,hook,{name}," for row, name in enumerate(names)))
    assert sorted(name for *_, name in data_of(trocar.init(tmp_path)).listed()) == names


def test_init_leaves_room_for_the_longest_training_caption(tmp_path):
    write_rows(tmp_path, f"a.png,{'word ' * 40},a,train", "b.png,hook,b,val")
    assert "max_length: 41\n" in trocar.init(tmp_path).read_text()


def test_other_files_are_left_to_the_segmentation_readers(tmp_path, caplog):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/VID01_000123.json").write_text('{"shapes": []}')
    (tmp_path / "export.csv").mkdir()
    (tmp_path / "notes.csv").write_text("file,caption\na.png,hook")
    assert find_captions(tmp_path) is None
    assert "notes.csv: no header row with the columns image, caption, video" in caplog.text


def test_accents_are_alike_however_they_are_stored(tmp_path):
    write_rows(tmp_path, "a.png,très,é,", "b.png,tre\u0300s,e\u0301,")
    (rows,) = read_videos(tmp_path / "captions.csv").values()
    assert [row["caption"] for row in rows] == ["très", "très"]


def test_a_thin_box_survives_small_frames(cholect50, cache):
    path = cholect50 / "labels/VID01.json"
    path.write_text(path.read_text().replace("0.5, 0.25", "0.5, 0.01"))
    data = Reports.Data(format="cholect50", root=cholect50, source={"train": [1], "val": [2]})
    assert read_dataset(data, cache).frames[1].boxes[1] == [10, 10, 29, 11]
