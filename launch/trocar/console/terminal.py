"""Printing. Text from users' files is never read as markup or as control codes."""

import functools
import logging
import os
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.table import Table
from rich.text import Text

from trocar.text import number, plain, redact
from trocar_trainables import progress

Cell = str | int | float | None
_MOST_FOLDED = 200
"""A longer table is not fitted to the terminal, which takes a second for 2,000 rows."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Stop printing. Rich would exit, but a sweep must go on when its pipe is closed."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def say(message: str) -> None:
    console().print(plain(message))


def warn(message: str) -> None:
    console(stderr=True).print(plain(redact(message)))


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.name != progress.LOGGER:
            (warn if record.levelno >= logging.WARNING else say)(message)
        elif (errors := console(stderr=True)).is_terminal:
            # The next message takes its place.
            errors.control(Control((ControlType.ERASE_IN_LINE, 2)))
            errors.print(plain(message)[: errors.width - 1], end="\r")
        elif message:
            warn(message)


@functools.cache
def print_log() -> None:
    """From now on, print what the lower layers write to the logger `trocar`."""
    logger = logging.getLogger("trocar")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Printer())
    logger.propagate = False


def table(
    columns: Sequence[str], rows: Iterable[Sequence[Cell]], title: str | None = None
) -> Table | Text:
    rows = list(rows)
    is_numeric = [not any(isinstance(row[at], str) for row in rows) for at in range(len(columns))]
    lines = [
        [plain(cell) for cell in row]
        for row in zip(*map(_texts, zip(*rows, strict=True)), strict=True)
    ]
    if len(rows) > _MOST_FOLDED and not title:
        return _aligned([[plain(column) for column in columns], *lines], is_numeric)
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, title_justify="left")
    made.title = Text(plain(title), style="bold", no_wrap=True) if title else None
    for column, numeric in zip(columns, is_numeric, strict=True):
        made.add_column(
            Text(plain(column)), justify="right" if numeric else "left", overflow="fold"
        )
    for line in lines:
        made.add_row(*map(Text, line))
    return made


def _aligned(lines: list[list[str]], is_numeric: list[bool]) -> Text:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{'>' if n else '<'}{width}" for n, width in zip(is_numeric, widths, strict=True)]
    cells = (map(format, line, formats) for line in lines)
    return Text("\n".join("   ".join(line).rstrip() for line in cells))


def show(renderable: Table | Text) -> None:
    console().print(renderable, soft_wrap=isinstance(renderable, Text))


def _texts(column: Sequence[Cell]) -> list[str]:
    """A column's cells as text. If all its floats have at most three decimals, none is added."""
    floats = [cell for cell in column if isinstance(cell, float)]
    decimals = next((d for d in range(1, 4) if all(round(x, d) == x for x in floats)), None)

    def text(cell: Cell) -> str:
        if isinstance(cell, float):
            return f"{cell:.{decimals}f}" if decimals and abs(cell) < 1e6 else number(cell)
        return "" if cell is None else str(cell)

    return [text(cell) for cell in column]
