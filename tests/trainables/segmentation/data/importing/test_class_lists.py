import numpy as np
import pytest

from tests.trainables.segmentation.data.studies import COLORS, NAMES, assert_reads, ids_of, shots
from trocar import InputError
from trocar_trainables.segmentation.data.importing.class_lists import find_class_lists
from trocar_trainables.segmentation.data.importing.folder import Folder, Options

IDS = [("wall", 4, ""), ("L-hook 2", 9, "")]
COLORED = [("wall", None, "#0a0b0c"), ("L-hook 2", None, "#ff0000")]
BOTH = [("wall", 4, "#0a0b0c"), ("L-hook 2", 9, "#ff0000")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("labels.json", {"wall": 4, "L-hook 2": 9}, IDS),
        ("Label_Map.JSON", {"4": "wall", "9": "L-hook 2"}, IDS),
        ("class_colors.json", {"wall": [10.0, 11, 12], "L-hook 2": "#FF0000"}, COLORED),
        ("meta.json", {"classes": [{"title": n, "color": c + "80"} for n, _, c in BOTH]}, COLORED),
        ("config.json", {"labels": {n: {"id": i, "color": c} for n, i, c in BOTH}}, BOTH),
        ("classes.yaml", "names:\n  4: wall\n  9: L-hook 2\n", IDS),
        ("class_dict.csv", "name,r,g,b\nwall,10,11,12\nL-hook 2,255,0,0", COLORED),
        ("labels.csv", "\ufeffLabel;Class Name\r\n4;wall\r\n9.0;L-hook 2", IDS),
        ("classes.tsv", "4\twall\n9\thook", [IDS[0], ("hook", 9, "")]),
        (
            "label_colors.txt",
            "10 11 12\twall\n255 0 0\tL-hook",
            [COLORED[0], ("L-hook", None, "#ff0000")],
        ),
        ("labelmap.txt", "# x\nwall:10,11,12::\nL-hook 2:255,0,0:tip,shaft:", COLORED),
        ("seg_label_map.txt", "wall\n\nL-hook 2\n", [("wall", None, ""), ("L-hook 2", None, "")]),
        ("classes.txt", "4: wall\n9: L-hook 2", IDS),
        ("classes.txt", "tool 1\ntool 2", [("tool 1", None, ""), ("tool 2", None, "")]),
    ],
)
def test_forms(study, name, content, expected):
    study.save(name, content)
    [found] = find_class_lists(Folder(study.root, Options())).values()
    assert [(each.name, each.id, each.color) for each in found] == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"wall": 4,', "not valid JSON"),
        ([{"name": "wall", "color": [300, 0, 0]}], "is not a colour"),
        ([{"name": "wall", "id": "four"}], "Give a whole number"),
        ({"wall": 1, "hook": 1}, "1 stands for two classes"),
    ],
)
def test_faulty_lists_are_refused(study, content, cause):
    study.lay_out(shots())
    study.save("labels.json", content)
    with pytest.raises(InputError, match=rf"labels\.json: .*{cause}"):
        study.init()


def test_one_faulty_line_is_refused(study):
    study.save("labelmap.txt", "background:0,0,0::\nliver:250,50::\nhook:1,2,3::")
    with pytest.raises(InputError, match="the line 'liver:250,50::' is not written like"):
        find_class_lists(Folder(study.root, Options()))


@pytest.mark.parametrize("colored", [False, True])
def test_a_list_may_leave_out_the_background(study, colored):
    made = study.lay_out(
        shots(), paint=lambda shot: COLORS[shot.labels] if colored else shot.labels
    )
    colors = dict(zip(NAMES[1:], COLORS[1:].tolist(), strict=True))
    study.save("masks/labels.json", colors if colored else NAMES[1:])
    assert_reads(study.init(), made)


@pytest.mark.parametrize("listed", [["polyp"], {"background": 0, "polyp": 1}], ids=str)
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_white_is_the_one_listed_class(study, listed, suffix):
    made = study.lay_out(shots(), mask=f"masks/{{s.name}}.{suffix}", paint=lambda shot: shot.white)
    study.save("labels.json", listed)
    dataset = study.init()
    assert_reads(dataset, [np.where(shot.labels, "polyp", "background") for shot in made])
    assert ids_of(dataset) == {"background": 0, "polyp": 1}


def test_a_value_that_the_list_lacks_stops_the_check(study, said):
    study.lay_out(shots())
    study.save("labels.json", {name: number for number, name in enumerate(NAMES[:3])})
    with pytest.raises(InputError, match="undeclared id 3"):
        study.init()
    assert "The list of classes lacks 3" in said()


def test_a_list_of_something_else_is_not_used(study, said):
    made = study.lay_out(shots())
    study.save("labels.json", {"preparation": 10, "clipping": 20})
    study.save("labels.csv", "frame,phase\na,1\n")
    assert study.init().names == [f"class {number}" for number in range(4)]
    told = said()
    assert "none of the masks' values: labels.json" in told
    assert "Did not use labels.csv" in told
    with pytest.raises(InputError, match=r"--classes .* lacks the masks"):
        study.init(classes=study.root / "labels.json", out=study.root / "b")
    own = study.save("../mine.txt", "\n".join(NAMES))
    assert_reads(study.init(classes=own, out=study.root / "b"), made)


def test_the_users_own_classes_csv_stays_as_it_is(study):
    made = study.lay_out(shots())
    text = "ID;Name;Group\n0;background;\n1;liver;organs\n2;hook;tools\n3;fat;organs\n"
    study.save("classes.csv", text)
    assert_reads(study.init(), made)
    assert (study.root / "classes.csv").read_text() == text
