import pytest

from trocar_trainables import InputError
from trocar_trainables.media import tables
from trocar_trainables.media.tables import read_table

ROWS = [
    {"id": "0", "class_name": "cornée", "group": ""},
    {"id": "1", "class_name": "a, b", "group": "x"},
]
FORMS = {
    "clean": 'id,class_name,group\n0,cornée,\n1,"a, b",x\n',
    "bom": '\ufeffid,class_name,group\n0,cornée,\n1,"a, b",x\n',
    "crlf": 'id,class_name,group\r\n0,cornée,\r\n1,"a, b",x\r\n',
    "semicolons": "id;class_name;group\n0;cornée;\n1;a, b;x",
    "separator hint": "sep=;\nid;class_name;group\n0;cornée;\n1;a, b;x",
    "tabs": "id\tclass_name\tgroup\n0\tcornée\t\n1\ta, b\tx",
    "empty rows": '\nid,class_name,group\n,,\n0,cornée\n\n1,"a, b",x\n,,\n',
    "title": 'Classes; final, v2\n\nid,class_name,group\n0,cornée,\n1,"a, b",x\n',
    "header case and spaces": ' ID , Class Name ,GROUP\n0 , cornée ,\n1, "a, b", x\n',
    "other columns and order": 'note,group,class_name,id,\nn,,cornée,0,\n,x,"a, b",1,\n',
}


def read(tmp_path, content):
    path = tmp_path / "classes.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, ["id", "class_name"], ["group"])


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_alike(tmp_path, form):
    assert [{key: row[key] for key in ROWS[0]} for row in read(tmp_path, FORMS[form])] == ROWS


def test_rows_know_their_line(tmp_path):
    assert read(tmp_path, FORMS["title"])[1].place.endswith("classes.csv, line 5")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,label\n0,a\n", "no header row with the columns id, class_name"),
        ("", "no header row"),
        ("id,class_name\n0,\x1b[32ma\n", "line 2: .*control character"),
        ("id,class_name,ID\n0,a,1\n", "two columns are named 'id'"),
        ("id,class_name\n0,a, b\n", "line 2: more cells than the header"),
        ('id,class_name\n0,"a\n1,b\n', "line 2: .*unclosed quote"),
        ('id,class_name,note\n0,a,"x\n1,b,y\n', "line 2: .*unclosed quote"),
        (FORMS["clean"].encode("cp1252"), "not UTF-8"),
        (FORMS["clean"].encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"classes\.csv.*{cause}"):
        read(tmp_path, content)


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv", ["id"])
    monkeypatch.setattr(tables, "MOST_BYTES", 10)
    with pytest.raises(InputError, match="over 10 bytes"):
        read(tmp_path, FORMS["clean"])
