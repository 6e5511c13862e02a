"""Reading the files that name classes, such as `labels.json`, `labelmap.txt` and `_classes.csv`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from trocar_trainables.common.images import is_image
from trocar_trainables.common.tables import NoHeaderError, read_table, read_text
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.class_table import Label
from trocar_trainables.segmentation.data.formats.shared.folder import PREVIEW, Folder
from trocar_trainables.segmentation.data.formats.shared.names import words
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.data.settings import parse_color

_LIST_NAME = re.compile(r"(seg)?(label|class|classes|colou?rs?|categories|palette)(.*)")
_LIST_NAME_ENDS = re.compile(
    r"(s|to|map|ping|names?|colou?rs?|dict|ids?|list|info|label|class|es)*"
)
_GENERAL_NAMES = ("dataset.json", "meta.json", "config.json", "info.yaml")
"""Files that hold classes for some tools, and something else for others."""
_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".yaml", ".yml")

# The keys and columns that tools use, in lower case with `_` between words.
_LIST_KEYS = ("labels", "classes", "categories", "label_names", "class_names", "names")
_NAME_KEYS = (
    "name",
    "class_name",
    "classname",
    "label_name",
    "title",
    "class",
    "label",
    "category",
)
_ID_KEYS = ("classid", "class_id", "pixel_value", "png_index", "label_id", "id", "value", "index")
_COLOR_KEYS = ("color", "colour", "rgb", "hex", "color_rgb")
_CHANNEL_KEYS = (("r", "g", "b"), ("red", "green", "blue"))
_NUMBER = r"[+-]?\d+(?:\.0)?"
_PARTS = {
    "id": f"(?P<id>{_NUMBER})",
    "name": r"(?P<name>.*?[^\W\d].*?)",
    "color": r"(?P<color>#\w{6}|[(\[]?\d+[ ,]+\d+[ ,]+\d+[)\]]?)",
}
_ORDERS = ("id name color", "id color name", "name id color", "color name", "name color", "id name")
_LINES = [
    r"(?P<name>.+?):\s*(?P<color>\d+[ ,]+\d+[ ,]+\d+)?\s*:[^:]*:[^:]*",  # As CVAT writes them.
    *(r"[\s,;:=]+".join(map(_PARTS.__getitem__, order.split())) for order in (*_ORDERS, "name id")),
]
"""The forms of a line in a text file. The first one that fits all lines holds."""


@dataclass(frozen=True)
class ClassList:
    """The classes that one file names, each with an id."""

    path: Path
    labels: tuple[Label, ...]
    has_ids: bool
    """False if the ids are only the classes' places in the file."""


def find_class_lists(folder: Folder) -> list[ClassList]:
    """The list that `--classes` names, or else every one in the folder."""
    if given := folder.options.classes:
        if found := read_class_list(folder, given):
            return [found]
        raise InputError(
            f"--classes {given}: not a list of classes. Give a CSV table with the columns id, name "
            "and, for masks in colour, color."
        )
    lists = []
    for path in folder.files:
        if path.suffix.lower() not in _SUFFIXES:
            continue
        name = _LIST_NAME.fullmatch("".join(words(path.stem)))
        named = bool(name and _LIST_NAME_ENDS.fullmatch(name[3]))
        if path.name == "classes.csv" and (folder.root / path).with_name(PREVIEW).exists():
            continue  # An earlier `trocar init` wrote it, perhaps for other masks.
        if not named and path.name.lower() not in _GENERAL_NAMES:
            continue
        try:
            found = read_class_list(folder, path, is_list=named)
        except InputError as error:
            if named or path.name == "dataset.json":
                raise
            folder.notes.append(f"Did not use {error}")
            continue
        if found:
            lists.append(found)
        elif named:
            folder.notes.append(f"Did not use {path}, which is not a list of classes.")
    return lists


def read_class_list(folder: Folder, path: Path, is_list: bool = True) -> ClassList | None:
    """The classes in a JSON, YAML, CSV or text file; None if it holds something else.

    Unless its name says that it `is_list`, the classes must lie under a key such as `labels`.
    """
    file, suffix = folder.root / path, path.suffix.lower()
    try:
        if suffix == ".json":
            labels = _from_document(folder.read_json(path), is_list)
        elif suffix in (".yaml", ".yml"):
            # This loader leaves all values as text, so a class may be called `no`.
            labels = _from_document(yaml.load(read_text(file), yaml.BaseLoader), is_list)
        else:
            labels = _from_table(file) if suffix in (".csv", ".tsv") else _from_lines(file)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file}: {str(error).rstrip('.')}.") from None
    names = [label.name for label in labels]
    if not 0 < len(names) <= IGNORED + 1 or not any(names) or is_image(Path(names[0])):
        return None
    labels = [
        replace(e, name=e.name or f"class {n if e.id is None else e.id}")
        for n, e in enumerate(labels)
    ]
    if has_ids := any(label.id is not None for label in labels):
        return ClassList(path, tuple(labels), has_ids)
    first = -1 if names[0] == "__ignore__" else 0  # labelme's lists start so.
    numbered = (replace(each, id=IGNORED if n < 0 else n) for n, each in enumerate(labels, first))
    return ClassList(path, tuple(numbered), has_ids)


def _from_document(document: Any, is_list: bool) -> list[Label]:
    """Takes a list of names or of records, and mappings between names and ids or colours."""
    keys = {str(key).lower(): key for key in document} if isinstance(document, dict) else {}
    if key := next((key for key in _LIST_KEYS if key in keys), None):
        document = document[keys[key]]
    elif not is_list:
        return []
    if isinstance(document, list):
        records = [each if isinstance(each, dict) else {"name": each} for each in document]
    elif isinstance(document, dict):
        records = [_record(key, value) for key, value in document.items()]
    else:
        return []
    return [_from_record(each) for each in records]


def _record(key: str, value: Any) -> dict[str, Any]:
    """A mapping's key and value as one record. Either may be the name."""
    if isinstance(value, dict):
        return {"index" if _number(key) is not None else "category": key} | value
    record: dict[str, Any] = {}
    for part in (key, value):
        if _number(part) is not None:
            record["id"] = part
        elif isinstance(part, list):
            # nnU-Net lists the ids of a region, which is no class of its own.
            record |= {"id": part[0]} if len(part) == 1 else {"color": part}
        else:
            record["color" if re.match(r"#\w{6}|\(?\d+,", str(part)) else "name"] = part
    return record


def _from_record(given: Mapping[str, Any]) -> Label:
    record = {
        re.sub(r"[\s-]+", "_", str(key).strip().lower()): value
        for key, value in given.items()
        if value not in (None, "")
    }
    names = [record[key] for key in _NAME_KEYS if isinstance(record.get(key), str)]
    name = min(names, key=lambda each: _number(each) is not None, default="")
    # A column such as `label` holds the id if it holds a number.
    ids = [record[key] for key in _ID_KEYS if key in record]
    ids += [record[key] for key in ("label", "class") if _number(record.get(key)) is not None]
    if ids and _number(ids[0]) is None:
        raise ValueError(f"the id of {name!r} is {ids[0]!r}. Give a whole number")
    colors = [record[key] for key in _COLOR_KEYS if key in record]
    colors += [[record[key] for key in keys] for keys in _CHANNEL_KEYS if set(keys) <= set(record)]
    return Label(
        name.strip(),
        _number(ids[0]) if ids else None,
        read_color(colors[0]) if colors else "",
        str(record.get("group", "")),
    )


def _from_table(file: Path) -> list[Label]:
    optional = [*_ID_KEYS, *_COLOR_KEYS, *(key for keys in _CHANNEL_KEYS for key in keys), "group"]
    try:
        rows = read_table(file, [], optional, one_of=_NAME_KEYS)
    except NoHeaderError:
        return _from_lines(file)
    return [_from_record(row.cells) for row in rows]


def _from_lines(file: Path) -> list[Label]:
    lines = [line.strip() for line in read_text(file).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    for form in _LINES:
        found = [match.groupdict() for line in lines if (match := re.fullmatch(form, line))]
        labels = [each | {"name": each["name"].strip("\"'")} for each in found]
        # In `tool 1` and `tool 2`, the numbers are part of the names.
        if len({each["name"] for each in labels}) == len(lines):
            return [_from_record(each) for each in labels]
    # As plain names, the lines of a list with one faulty line would lose their ids and colours.
    for form in _LINES[:-1]:
        odd = [line for line in lines if not re.fullmatch(form, line)]
        if 0 < len(odd) <= len(lines) / 2:
            raise ValueError(f"the line {odd[0]!r} is not written like the others. Mend it")
    is_table = file.suffix.lower() != ".txt" and any(re.search("[,;\t]", line) for line in lines)
    return [] if is_table else [Label(line) for line in lines]


def read_color(value: Sequence[Any]) -> str:
    """`#rrggbb` from text or a list of numbers. Opacity is dropped. Raises `ValueError`."""
    if not isinstance(value, str):
        value = " ".join(map(str, value[:3])) if isinstance(value, list) else str(value)
        value = re.sub(r"\.0\b", "", value)
    text = value.strip()
    return parse_color(text[:7] if re.fullmatch(r"#\w{8}", text) else text)


def _number(value: Any) -> int | None:
    text = str(value).strip()
    return int(float(text)) if re.fullmatch(_NUMBER, text) else None
