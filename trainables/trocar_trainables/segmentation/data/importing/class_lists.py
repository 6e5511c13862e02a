"""Reading the files that name classes, such as `labels.json`, `labelmap.txt` and `_classes.csv`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import is_image
from trocar_trainables.media.tables import NoHeaderError, read_table, read_text
from trocar_trainables.segmentation.data.importing.class_table import Label
from trocar_trainables.segmentation.data.importing.folder import PREVIEW, Folder
from trocar_trainables.segmentation.data.importing.naming import named_splits
from trocar_trainables.segmentation.data.listing import IGNORED, is_background
from trocar_trainables.segmentation.data.settings import parse_color
from trocar_trainables.wording import some

_LIST_NAME = re.compile(r"(?i)(id2|\D*?)(label|class|colou?r|categor|palette)\D*(2id|v\d+)?")
_GENERAL_NAMES = ("dataset.json", "meta.json", "config.json")
"""Files that hold classes for some tools, and something else for others. So does any YAML file."""
_YAML = (".yaml", ".yml")

# The keys and columns that tools use, in lower case with `_` between words, the surest first.
_LIST_KEYS = ("labels", "classes", "categories", "label_names", "class_names", "names", "id2label")
_NAME_KEYS = ["name", "class_name", "classname", "label_name", "title", "class", "label"]
_NAME_KEYS += ["category"]
_ID_KEYS = (".*value|png_index", "(class|label)_?id", "label|class", "id", "index", ".*")
_COLOR_KEY = re.compile(r".*(colou?r|palette|rgb|hex|gr[ae]y|intensity|level).*")
_CHANNEL_KEYS = (("r", "g", "b"), ("red", "green", "blue"))
_NUMBER = r"[+-]?\d+(?:\.0)?"
_PARTS = {
    "id": rf"\(?(?P<id>{_NUMBER})\)?",
    "name": r"(?P<name>.*?[^\W\d].*?)",
    "color": r"(?P<color>#\w{6}|[(\[]?\d+[ ,]+\d+[ ,]+\d+[)\]]?)",
}
_ORDERS = ("id name color", "id color name", "name id color", "color name", "name color", "id name")
_LINES = [
    r"(?P<name>.+?):\s*(?P<color>\d+[ ,]+\d+[ ,]+\d+)?\s*:[^:]*:[^:]*",  # As CVAT writes them.
    *(r"[\s,;:=]+".join(map(_PARTS.__getitem__, order.split())) for order in (*_ORDERS, "name id")),
]
"""The forms of a line in a text file. The first one that fits all lines holds."""


def find_class_lists(folder: Folder) -> dict[Path, tuple[Label, ...]]:
    """The classes in the list that `--classes` names, or else in every list in the folder."""
    if given := folder.options.classes:
        if labels := _read(folder, given, is_list=True):
            return {given: labels}
        raise InputError(
            f"--classes {given}: not a list of classes. Give a CSV table with the columns id, name "
            "and, for masks in colour, color."
        )
    lists = {}
    for path in folder.files:
        suffix = path.suffix.lower()
        if suffix not in (".json", ".txt", ".csv", ".tsv", *_YAML) or named_splits(path.stem):
            continue
        if path.name == "classes.csv" and (folder.root / path).with_name(PREVIEW).exists():
            continue  # An earlier `trocar init` wrote it, perhaps for other masks.
        named = _LIST_NAME.fullmatch(path.stem)
        if named or suffix in _YAML or path.name.lower() in _GENERAL_NAMES:
            try:
                lists[path] = _read(folder, path, is_list=bool(named))
            except InputError as error:
                is_yolos = suffix in _YAML and re.search(rb"(?m)^\W*names\b", folder.read(path))
                if (named and not named[1]) or path.name == "dataset.json" or is_yolos:
                    raise
                folder.notes.append(f"Did not use {error}")
            if named and lists.get(path) == ():
                folder.notes.append(f"Did not use {path}, which is not a list of classes.")
    return {path: labels for path, labels in lists.items() if labels}


def by_place(labels: Sequence[Label], first: int | None = None) -> tuple[Label, ...]:
    """A list that declares no ids, numbered from `first`. By default, 0 is the background."""
    if any(label.id is not None for label in labels):
        return tuple(labels)
    if first is None:
        first = 0 if any(is_background(label.name) for label in labels) else 1
    # labelme's lists start with this name, which has no number.
    kept = (label for label in labels if label.name != "__ignore__")
    return tuple(replace(label, id=number) for number, label in enumerate(kept, first))


def _read(folder: Folder, path: Path, is_list: bool) -> tuple[Label, ...]:
    """Unless its name says that it `is_list`, the classes must lie under a key such as `labels`."""
    file, suffix = folder.root / path, path.suffix.lower()
    try:
        if suffix == ".json":
            labels = _from_document(folder.read_json(path), is_list)
        elif suffix in _YAML:  # This loader leaves values as text, so a class may be called `no`.
            labels = _from_document(yaml.load(read_text(file), yaml.BaseLoader), is_list)
        else:
            labels = _from_text(file)
    except (ValueError, yaml.YAMLError) as error:
        raise folder.fault(path, f"{str(error).rstrip('.')}.") from None
    if not any(e.name or e.color for e in labels) or len(labels) > IGNORED + 1:
        return ()
    return tuple(
        replace(e, name=e.name or f"class {n if e.id is None else e.id}")
        for n, e in enumerate(labels)
        if not is_image(Path(e.name))
    )


def _from_document(document: Any, is_list: bool) -> list[Label]:
    """Takes a list of names or of records, and mappings between names and ids or colours."""
    keys = {str(key).lower(): key for key in document} if isinstance(document, dict) else {}
    if key := next((key for key in _LIST_KEYS if key in keys), None):
        whole, document = document, document[keys[key]]
        if isinstance(document, list) and not any(isinstance(e, dict) for e in document):
            # Lists of the same length beside the names hold their values or colours.
            lists = {k: v for k, v in whole.items() if isinstance(v, list)} | {"name": document}
            rows = range(len(document))
            document = [{k: v[n] for k, v in lists.items() if len(v) == len(rows)} for n in rows]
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
    colors = [
        [record.pop(key) for key in keys] for keys in _CHANNEL_KEYS if set(keys) <= set(record)
    ]
    colors += [record.pop(key) for key in list(record) if _COLOR_KEY.fullmatch(key)]
    # Under any other heading, too, a number is a declared value and outranks the row's place.
    numbers = {key: each for key, each in record.items() if _number(each) is not None}
    ranked = ([numbers[key] for key in numbers if re.fullmatch(form, key)] for form in _ID_KEYS)
    ids = next(filter(None, ranked), [record["id"]] if "id" in record else [])
    if len(ids) > 1 or (ids and _number(ids[0]) is None):
        raise ValueError(f"the id of {name!r} is {some(ids)}. Give a whole number, headed `id`")
    number, color = _number(ids[0]) if ids else None, read_color(colors[0]) if colors else ""
    return Label(name.strip(), number, color, str(record.get("group", "")))


def _from_text(file: Path) -> list[Label]:
    """Takes a table with a header, or lines that are all of one form."""
    if file.suffix.lower() != ".txt":
        with suppress(NoHeaderError):
            return [_from_record(row.cells) for row in read_table(file, [], one_of=_NAME_KEYS)]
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


def read_color(value: Any) -> str:
    """`#rrggbb` from text, numbers or a grey level. Opacity is dropped. Raises `ValueError`."""
    numbers = value if isinstance(value, list) else [value] * (1 if _number(value) is None else 3)
    text = re.sub(r"\.0\b", "", " ".join(map(str, numbers[:3]))).strip()
    return parse_color(text[:7] if re.fullmatch(r"#\w{8}", text) else text)


def _number(value: Any) -> int | None:
    text = str(value).strip()
    return int(float(text)) if re.fullmatch(_NUMBER, text) else None
