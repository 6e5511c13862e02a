"""Reading CSV tables as people and spreadsheets save them, and writing them."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from trocar_trainables.errors import InputError

MOST_BYTES = 100_000_000
FORMULA = ("=", "+", "-", "@")
"""A spreadsheet runs a cell that starts with one of these."""

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 20
_END = "\x03"
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class TableRow:
    """A row's trimmed cells by column name. A wanted column that the table lacks is empty."""

    place: str
    """The file and line, to start a message with."""
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


class NoHeaderError(InputError):
    """No row of a table names the columns that were asked for."""


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    one_of: Sequence[str] = (),
    prose: Sequence[str] = (),
) -> list[TableRow]:
    """The rows below the header, which is the first row that names the wanted columns.

    Args:
        path: The CSV file.
        required: The columns that the header must have, in lower case with `_` for spaces.
        optional: Further columns to read.
        one_of: Columns of which the header must have at least one.
        prose: The columns that hold sentences. A line break in those is read as a space.

    Raises:
        InputError: The file cannot be read, has no such header, or has a malformed row.
    """
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, cells in itertools.islice(rows, _MOST_TITLE_ROWS + 1):
            header = ["_".join(cell.lower().split()) for cell in cells]
            if set(required) <= set(header) and (not one_of or set(one_of) & set(header)):
                return _named_rows(path, header, rows, [*required, *optional, *one_of], prose)
    raise NoHeaderError(
        f"{path}: no header row with the columns {', '.join([*required, *one_of[:1]])}. Add one, "
        "and separate the cells with commas, semicolons or tabs."
    )


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, columns, rows)


def write_rows(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV, row by row.

    Text that a spreadsheet would run as a formula gets a space before it, which `read_table` drops.
    """
    csv.writer(file, lineterminator="\n").writerows(
        [f" {cell}" if isinstance(cell, str) and cell.startswith(FORMULA) else cell for cell in row]
        for row in itertools.chain([columns], rows)
    )


def read_text(path: Path) -> str:
    """A UTF-8 file's text. Raises `InputError` if it is missing, huge or in another encoding."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: over {MOST_BYTES:,} bytes. Leave out unused columns.")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def parse_number(text: str) -> float:
    """NaN if the text is no number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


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
    path: Path,
    header: list[str],
    rows: Iterator[tuple[int, list[str]]],
    columns: list[str],
    prose: Sequence[str],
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
        named |= {column: " ".join(named.get(column, "").split()) for column in prose}
        row = TableRow(place, dict.fromkeys(columns, "") | named)
        if any(cells[len(header) :]):
            problems.append(
                f"{place}: more cells than the header has. Put quotes around a value that "
                "holds the separator."
            )
        elif odd := next(filter(_CONTROL.search, (row[each] for each in columns)), None):
            problems.append(
                f"{place}: {odd[:60]!r} holds a line break or control character. Remove it, or "
                "look for an unclosed quote."
            )
        found.append(row)
    if problems:
        raise InputError(*problems)
    return found
