"""Printing. Text from users' files is never read as markup or as control codes."""

import os
import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Cell = str | int | float | None


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and a sweep must outlive the pipe that it was printing to."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def plain(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def say(message: str) -> None:
    console().print(plain(message))


def warn(message: str) -> None:
    console(stderr=True).print(plain(message))


def number(value: float) -> str:
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 else f"{value:.4g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours} h {minutes} min"
        if hours
        else f"{minutes} min {seconds} s"
        if minutes
        else f"{seconds} s"
    )


def table(
    columns: Sequence[str], rows: Iterable[Sequence[Cell]], title: str | None = None
) -> Table:
    rows = list(rows)
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, title_justify="left")
    made.title = Text(plain(title), style="bold", no_wrap=True) if title else None
    for index, column in enumerate(columns):
        numeric = all(not isinstance(row[index], str) for row in rows)
        made.add_column(
            Text(plain(column)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows:
        made.add_row(*(Text(plain(_cell(cell))) for cell in row))
    return made


def show(renderable: Table) -> None:
    console().print(renderable, soft_wrap=False)


def _cell(cell: Cell) -> str:
    return "" if cell is None else number(cell) if isinstance(cell, float) else str(cell)
