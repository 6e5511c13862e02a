import json
import os
import re
import shutil

import numpy as np
import psutil
import pytest
from PIL import Image
from pydantic import ValidationError

from tests.trainables.reports.tiny import write_precomputed
from trocar_trainables.errors import InputError
from trocar_trainables.reports.data.frames import MOST_BYTES, Annotation, read_annotation
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.pipeline import Reports
from trocar_trainables.reports.portable.encoders import cut_crops

BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
XML = f"""<annotation>
<objects><name>bipolar_forceps</name>{BOX}</objects>
<caption>Forceps is idle à côté</caption>
</annotation>"""


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{XML}'.encode(encoding)


def problems(data, cache):
    with pytest.raises(InputError) as caught:
        Reports.inspect(data, cache)
    return caught.value.problems


@pytest.mark.parametrize(
    "content",
    [
        XML.encode(),
        XML.replace("\n", "\r\n").encode("utf-8-sig"),
        declared("ISO-8859-1"),
        declared("windows-1252"),
        declared("UTF-16"),
        b"\n" + declared("UTF-8"),
        XML.replace("objects>", "object>").encode(),
        XML.replace("<objects>", "<objects><object>")
        .replace("</objects>", "</object></objects>")
        .encode(),
        XML.replace(">30<", "> 30.0 <").encode(),
        XML.replace("bipolar_forceps", " Bipolar Forceps ").encode(),
        XML.replace("caption>", "Caption>").replace(" is ", "\n  is ").encode(),
        XML.replace("<annotation>", '<annotation xmlns="urn:lab">').encode(),
    ],
    ids=lambda content: f"{len(content)} bytes",
)
def test_xml_as_people_save_it(content, tmp_path):
    (tmp_path / "f.xml").write_bytes(content)
    expected = Annotation("Forceps is idle à côté", ["bipolar_forceps"], [[1, 2, 30, 40]])
    assert read_annotation(tmp_path / "f.xml") == expected


BAD_XML = {
    "not well-formed": XML[:-5],
    "entities": '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>',
    "bytes": XML + " " * MOST_BYTES,
    "save it as UTF-8": f'<?xml version="1.0" encoding="nonesuch"?>{XML}',
    "'3,5', not a number": XML.replace("30", "3,5"),
    "'nan', not a number": XML.replace("30", "nan"),
    "one <bndbox>": XML.replace(BOX, ""),
    "2 captions": XML.replace("<caption>", "<caption>more</caption><caption>"),
    "0 words": XML.replace("Forceps is idle à côté", "..."),
}


@pytest.mark.parametrize("cause", BAD_XML)
def test_bad_xml_is_refused_by_name_and_cause(cause, tmp_path):
    (tmp_path / "f.xml").write_text(BAD_XML[cause], encoding="utf-8")
    with pytest.raises(InputError, match=rf"f\.xml: .*{cause}"):
        read_annotation(tmp_path / "f.xml")


def test_boxes_are_inclusive_rounded_and_clipped():
    frame = np.arange(20 * 20 * 3, dtype=np.uint16).astype(np.uint8).reshape(20, 20, 3)
    inside, overrunning = cut_crops(frame, [[1.8, 4.2, 5, 7], [16, 16, 21, 21]], 4)
    assert (inside.transpose(1, 2, 0) == frame[4:8, 2:6]).all()
    assert (overrunning.transpose(1, 2, 0) == frame[16:, 16:]).all()


def test_all_faults_come_at_once(folder_data, tmp_path):
    root = folder_data.root / "source"
    first, second = root / "synthetic_1", root / "synthetic_2"
    (first / "xml/frame000.xml").write_text("<annotation>")
    (first / "xml/frame001.xml").write_text(XML.replace("30", "1"), encoding="utf-8")
    (first / "xml/frame002.xml").write_text(XML.replace("30", "900"), encoding="utf-8")
    (first / "xml/frame003.xml").write_text("<a><caption>no boxes</caption></a>")
    image = second / "left_frames/frame000.png"
    image.write_bytes(image.read_bytes()[:100])
    (second / "left_frames/frame001.png").unlink()
    saved_again = Image.open(second / "left_frames/frame002.png").convert("RGBA")
    saved_again.save(root / "synthetic_7/left_frames/frame002.png")
    shutil.rmtree(root / "synthetic_3")
    shutil.rmtree(root / "synthetic_4/xml")
    target = folder_data.target.model_copy(update={"val": ["synthetic_7", "synthetic_1"]})
    found = problems(folder_data.model_copy(update={"target": target}), tmp_path)
    expected = [
        r"frame000\.xml: not well-formed",
        r"frame001\.xml: object 1: .* is empty",
        r"frame002\.xml: object 1: .* well outside the 128×96 frame",
        r"frame003\.xml: a caption but no",
        r"frame000\.png: not a whole image",
        r"frame001\.xml: left_frames/ has no image",
        r"frame002\.png \(val\) is the same as .* \(train\)",
        "neither of the folders synthetic_3",
        "synthetic_4: no frame with a caption",
        r"synthetic_1: listed in data\.target\.train and in data\.target\.val",
    ]
    assert [sum(bool(re.search(p, line)) for line in found) for p in expected] == [1] * len(found)


def test_the_fingerprint_follows_content_and_splits_but_not_place(folder_data, tmp_path):
    def fingerprint(data):
        return Reports.inspect(data, tmp_path / "cache").fingerprint

    before = fingerprint(folder_data)
    moved = folder_data.model_copy(update={"root": folder_data.root.rename(tmp_path / "moved")})
    for junk in ("left_frames/._frame000.png", "xml/._frame000.xml", "xml/.DS_Store"):
        (moved.root / "source/synthetic_1" / junk).write_bytes(b"junk")
    assert fingerprint(moved) == before
    swapped = moved.source.model_copy(update={"val": moved.source.test, "test": moved.source.val})
    assert fingerprint(moved.model_copy(update={"source": swapped})) != before
    (moved.root / "source/synthetic_1/xml/frame000.xml").write_text(XML, encoding="utf-8")
    assert fingerprint(moved) != before


def test_folders_as_people_keep_them(folder_data, tmp_path):
    source = folder_data.root / "source"
    sequence = (source / "synthetic_1").rename(source / "seq_1")
    shutil.copytree(sequence / "xml", sequence / "xml_new")
    (sequence / "xml/frame000.xml").write_text("superseded")
    (sequence / "xml_new/frame000.xml").rename(sequence / "xml_new/frame000.XML")
    (sequence / "xml_new/frame001.xml").write_text("<annotation><caption/></annotation>")
    image = sequence / "left_frames/frame000.png"
    Image.open(image).convert("L").save(image.with_suffix(".JPG"), "JPEG")
    image.unlink()
    for blank in (sequence, source / "synthetic_7"):
        Image.new("RGB", (128, 96)).save(blank / "left_frames/frame002.png")
    given = folder_data.model_dump() | {"source": {"train": [1], "val": ["synthetic_7"]}}
    dataset = read_dataset(Reports.Data.model_validate(given), tmp_path)
    names = [frame.name for frame in dataset.select("train", "source")]
    assert names == [f"source/seq_1/frame00{i}" for i in (0, 2, 3)]
    assert dataset.notes == ["Frames without a caption, which are left out: 1.", "Blank frames: 2."]


def test_faults_of_the_precomputed_form_come_at_once(tmp_path):
    data = write_precomputed(tmp_path / "data")
    folder = data.root / "source/seq_1"
    np.save(folder / "f0_node_features.npy", np.array([{"pickled": 1}]))
    np.save(folder / "f1_node_features.npy", np.ones((2, 5)))
    np.save(folder / "f2_node_features.npy", np.full((2, 8), np.nan))
    (folder / "f3_node_features.npy").unlink()
    entries = [{"id_path": name, "caption": "a"} for name in ("seq_1\\f0.npy", "../f.npy")]
    (data.root / "target/captions_val.json").write_text(json.dumps([*entries, {}]))
    found = "\n".join(problems(data, tmp_path))
    for cause in (
        "f0_node_features.npy: not an array",
        "f1_node_features.npy: 5 features",
        "f2_node_features.npy: an array of shape",
        "f3_node_features.npy: no such file",
        "target/seq_1 is also in target train",
        "'../f.npy' is not in a sequence's folder",
        "entry 3 lacks",
    ):
        assert cause in found


@pytest.mark.parametrize(
    "name",
    [
        "synthetic_1/left_frames/frame000.png",
        "synthetic_1/xml/frame000.xml",
        "seq_1/f0_node_features.npy",
        "captions_val.json",
    ],
)
def test_a_huge_file_is_refused_without_being_read(name, folder_data, tmp_path):
    data = folder_data if name.startswith("synthetic") else write_precomputed(tmp_path / "data")
    os.truncate(data.root / "source" / name, 6 * 10**9)
    before = psutil.Process().io_counters().read_chars
    (problem,) = problems(data, tmp_path)
    assert re.search(f"{name}: .*over", problem)
    assert psutil.Process().io_counters().read_chars - before < 10**8


def test_missing_settings_are_named():
    with pytest.raises(ValidationError, match=r"data\.root=FOLDER.*source\.train"):
        Reports.Data()


def test_the_real_data_has_its_published_floor(reference, tmp_path):
    data = Reports.Data(
        root=reference / "data/cholec-reports",
        source={"train": [68, 74], "val": [70]},
        target={"train": [73], "val": [75]},
    )
    frames, classes, floors = Reports.inspect(data, tmp_path).tables
    assert [row[3] for row in frames.rows] == [551, 116, 160, 120]
    assert [row[0] for row in classes.rows if row[1] == "new"] == ["clipper", "scissors"]
    target = dict(zip(floors.columns, floors.rows[1], strict=True))
    assert (target["bleu4"], round(target["cider"], 2)) == (0.209, 0.79)
