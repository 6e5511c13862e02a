import json
import re

from trocar_trainables.illustrations import read_illustrations


def by_title(folder):
    return {item.title: item for item in read_illustrations(folder)}


def test_details_become_two_charts_and_a_table(tmp_path):
    details = {
        "classes": ["eye", "$knife_$\x1b", "absent"],
        "frequency": [0.9, 0.1, 0],
        "iou": [0.8, 0.5, None],
        "confusion": [[100, 0, 0], [5, 15, 0], [0, 0, 0]],
    }
    (tmp_path / "details.json").write_text(json.dumps(details))
    scores, confusion, table = read_illustrations(tmp_path)
    assert {"$knife_$ ", "0.50", "not labelled"} <= set(
        re.findall(">(.*)<", scores.content.decode())
    )
    assert {"100", "25", "75"} <= set(re.findall(">(.*)<", confusion.content.decode()))
    assert [row[1:] for row in table.rows] == [
        [0.8, "90%", ""],
        [0.5, "10%", "eye (25%)"],
        ["", "0%", ""],
    ]


def test_wrong_captions_are_marked_and_keep_their_frames(tmp_path):
    right = {
        "domain": "a",
        "frame": "0",
        "prediction": "hook is idle",
        "reference": "Hook is idle.",
    }
    wrong = right | {"prediction": "grasper is idle"}
    (tmp_path / "captions.json").write_text(json.dumps([right, wrong]))
    (table,) = read_illustrations(tmp_path)
    assert (table.mistakes, table.pictures) == ({1}, ())
    assert table.columns == ["domain", "frame", "prediction", "reference"]

    (tmp_path / "1.jpg").write_bytes(b"jpeg")
    entries = [right | {"picture": "../secret.jpg"}, wrong | {"picture": "1.jpg"}]
    (tmp_path / "captions.json").write_text(json.dumps(entries))
    (table,) = read_illustrations(tmp_path)
    assert [picture and picture.content for picture in table.pictures] == [None, b"jpeg"]

    (tmp_path / "1.jpg").rename(tmp_path / "1.JPEG")
    (tmp_path / "captions.json").write_text(json.dumps([wrong | {"picture": "1.JPEG"}]))
    (table,) = read_illustrations(tmp_path)
    assert table.pictures[0].uri == "data:image/jpeg;base64,anBlZw=="


def test_any_pipeline_can_hand_over_tables_and_pictures(tmp_path):
    (tmp_path / "by_phase.csv").write_text('\ufeffphase,f1\r\n"a, b",0.5\r\n')
    (tmp_path / "long.csv").write_text("n\n" + "1\n" * 500)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "time_line.svg").write_text("<svg/>")
    (tmp_path / "notes.txt").touch()
    found = by_title(tmp_path)
    assert list(found) == ["by phase", "empty", "long (the first 100 rows)", "time line"]
    assert (found["by phase"].columns, found["by phase"].rows) == (
        ["phase", "f1"],
        [["a, b", "0.5"]],
    )
    assert found["time line"].uri == "data:image/svg+xml;base64,PHN2Zy8+"
    assert read_illustrations(tmp_path / "none") == []
