"""Reading CSV tables as people and spreadsheets save them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trocar_trainables.errors import InputError

MOST_BYTES = 100_000_000

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 20
_END = "\x03"
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class TableRow:
    """A row's trimmed cells by column name. A column that the table lacks is empty."""

    place: str
    """The file and line, to start a message with."""
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[TableRow]:
    """The rows below the header, which is the first row that names every `required` column."""
    text = _read_text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, cells in itertools.islice(rows, _MOST_TITLE_ROWS + 1):
            header = ["_".join(cell.lower().split()) for cell in cells]
            if set(required) <= set(header):
                return _named_rows(path, header, rows, [*required, *optional])
    raise InputError(
        f"{path}: no header row with the columns {', '.join(required)}. Add one, and separate "
        "the cells with commas, semicolons or tabs."
    )


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: over {MOST_BYTES:,} bytes. Leave out unused columns.")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on."""
    # An unclosed quote swallows the rest of the file, so the end mark is not a row of its own.
    lines = io.StringIO(f"{text}\n{_END}")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    with contextlib.suppress(csv.Error):  # A cell past the module's limit has the same cause.
        for row in reader:
            if row == [_END]:
                return
            if row and row[-1].endswith(_END):
                break
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    raise InputError(f"{path}, line {line}: a cell does not end. Look for an unclosed quote.")


def _named_rows(
    path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]], columns: list[str]
) -> list[TableRow]:
    problems = [
        f"{path}: two columns are named {column!r}. Rename or remove one."
        for column in columns
        if header.count(column) > 1
    ]
    found = []
    for line, cells in rows:
        place = f"{path}, line {line}"
        named = dict(zip(header, cells, strict=False))
        row = TableRow(place, {column: named.get(column, "") for column in columns})
        if any(cells[len(header) :]):
            problems.append(
                f"{place}: more cells than the header has. Put quotes around a value that "
                "holds the separator."
            )
        elif odd := next(filter(_CONTROL.search, row.cells.values()), None):
            problems.append(
                f"{place}: {odd[:60]!r} holds a line break or control character. Remove it, or "
                "look for an unclosed quote."
            )
        found.append(row)
    if problems:
        raise InputError(*problems)
    return found
