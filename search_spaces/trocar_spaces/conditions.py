"""Conditions between parameters, such as `low < high`, and the configurations that meet them.

Python's parser reads a condition once its names and constants are replaced by placeholders. Nothing
is executed: the few kinds of node that are allowed are worked out here.
"""

import ast
import math
import operator
import random
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Context, Decimal, localcontext
from itertools import islice
from typing import Any

from trocar_spaces.tree import (
    Choice,
    Choices,
    Node,
    combinations,
    count,
    dimensions,
    sample,
    to_params,
)
from trocar_trainables import InputError
from trocar_trainables.wording import suggest

MOST_LISTED = 100_000
"""A finite space up to this size is gone through in order, where random draws could miss."""
_CELL_DRAWS = 200
"""A grid's cell is left out if this many draws of the values beside it all break a condition."""
_MOST_CHARACTERS, _MOST_DEPTH = 2000, 50

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    # Decimal's own `//` and `%` round towards zero, where Python's round down.
    ast.FloorDiv: lambda a, b: Decimal(math.floor(a / b)),
    ast.Mod: lambda a, b: a - b * math.floor(a / b),
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_LOGIC = (ast.BoolOp, ast.boolop, ast.Not, ast.Compare)
_ALLOWED = (*_OPERATORS, *_LOGIC, ast.BinOp, ast.UnaryOp, ast.Name, ast.List, ast.Tuple, ast.Load)
_WORDS = {"true": Decimal(1), "false": Decimal(0), "null": None, "none": None}
_NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?(?![\w.])"
_ARITHMETIC = Context(prec=40, Emin=-999, Emax=999)
"""In decimals 0.1 + 0.2 is 0.3, and no number can grow large enough to take time."""
_GRAMMAR = (
    "Use parameters, numbers, 'text', + - * / // % **, == != < <= > >=, in [...], and, or, not."
)


class Condition:
    """One condition, among parameters with these names. Raises `ValueError` if it is faulty."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"is longer than {_MOST_CHARACTERS:,} characters. Split it.")
        self.text = text
        self._names: dict[str, str] = {}
        self._constants: dict[str, Any] = {}
        # The longest name comes first, so that `batch-size` is not `batch` less `size`.
        used = sorted((name for name in names if name and name in text), key=len, reverse=True)
        tokens = (
            rf"""(?P<text>'[^']*'|"[^"]*")|(?P<keyword>(?:and|or|not|in)\b(?![.-]\w))"""
            rf"|(?P<number>{_NUMBER})|(?P<name>{'|'.join(map(re.escape, used)) or '(?!)'})(?![\w.])"
            r"|(?P<word>\w[\w.]*(?:-[^\W\d][\w.]*)*)(?P<call>\s*\()?"
        )
        source = re.sub(tokens, lambda token: self._placeholder(token, names), text)
        try:
            self._root = ast.parse(" ".join(source.split()), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(f"cannot be read. {_GRAMMAR}") from None
        _check_nodes(self._root, 0)
        if not self._names or isinstance(self._root, ast.BinOp | ast.List | ast.Tuple):
            raise ValueError("must compare a parameter, as `low < high` does.")

    def _placeholder(self, token: re.Match[str], names: Collection[str]) -> str:
        key, word = f"_{token.start()}", token["word"]
        if token["keyword"]:
            return token[0]
        if token["name"]:
            self._names[key] = token["name"]
        elif token["text"] or token["number"]:
            self._constants[key] = token["text"][1:-1] if token["text"] else Decimal(token[0])
        elif token["call"]:
            raise ValueError(f"calls {word}, and a condition has no functions. {_GRAMMAR}")
        elif word.lower() in _WORDS:
            self._constants[key] = _WORDS[word.lower()]
        else:
            raise ValueError(
                f"names {word!r}, which is not under `params`: {suggest(word, names)} "
                "Text goes in quotes."
            )
        return f" {key} "

    def is_broken(self, values: dict[str, Any]) -> bool:
        with localcontext(_ARITHMETIC):
            return self._truth(self._root, values) is False

    def _truth(self, node: ast.expr, values: dict[str, Any]) -> bool | None:
        """None if it turns on a parameter that this configuration does not have."""
        match node:
            case ast.BoolOp(op, parts):
                return _joined([self._truth(part, values) for part in parts], type(op) is ast.Or)
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(operand, values)
                return None if truth is None else not truth
            case ast.Compare(left, ops, rights) if len(ops) > 1:
                links = zip([left, *rights], ops, rights, strict=False)
                pairs = (ast.Compare(a, [op], [b]) for a, op, b in links)
                return _joined([self._truth(pair, values) for pair in pairs], False)
        try:
            if isinstance(node, ast.Compare):
                sides = (self._value(side, values) for side in (node.left, *node.comparators))
                return bool(_OPERATORS[type(node.ops[0])](*sides))
            return bool(self._value(node, values))
        except KeyError:
            return None
        except (ArithmeticError, TypeError):
            # Such as a division by zero, or `null < 3`.
            return False

    def _value(self, node: ast.expr, values: dict[str, Any]) -> Any:
        match node:
            case ast.Name(key) if key in self._constants:
                return self._constants[key]
            case ast.Name(key):
                return _in_decimals(values[self._names[key]])
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item, values) for item in items]
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._value(left, values), self._value(right, values))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._value(operand, values))
        if (truth := self._truth(node, values)) is None:
            raise KeyError(node)
        return Decimal(truth)


def _check_nodes(node: ast.AST, depth: int) -> None:
    if depth > _MOST_DEPTH:
        raise ValueError(f"is nested more than {_MOST_DEPTH} deep. Split it.")
    if not isinstance(node, _ALLOWED):
        raise ValueError(f"cannot be read. {_GRAMMAR}")
    for child in ast.iter_child_nodes(node):
        _check_nodes(child, depth + 1)


def _joined(truths: list[bool | None], decisive: bool) -> bool | None:
    """One true part decides an `or`, and one false part an `and`, whatever the others are."""
    return decisive if decisive in truths else None if None in truths else not decisive


def _in_decimals(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_decimals(item) for item in value]
    if isinstance(value, float):
        return Decimal(str(value))
    return Decimal(value) if isinstance(value, int) else value


def _named(value: Any, key: str = "", full: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under both of its names, as in `loss.threshold` and `loss.ohem.threshold`."""
    name = value.get("name") if key and isinstance(value, dict) else None
    if key:
        yield from ((each[:-1], value if name is None else name) for each in (key, full))
    full += f"{name}." if isinstance(name, str) else ""
    if isinstance(value, dict | list):
        for part, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _named(member, f"{key}{part}.", f"{full}{part}.")


class Allowed:
    """The configurations of a tree that meet some conditions.

    Raises:
        InputError: With a message for each condition that is faulty.
    """

    def __init__(self, tree: Node, texts: Sequence[str]) -> None:
        self._tree, self._conditions = tree, list[Condition]()
        names, problems = self._names() if texts else {}, []
        for text in texts:
            try:
                self._conditions.append(Condition(text, names))
            except ValueError as error:
                problems.append(f"conditions: `{text:.80}` {error}")
        if problems:
            raise InputError(*problems)

    def _names(self) -> dict[str, Any]:
        known = [
            {**under, node.name: label}
            for node, under in dimensions(self._tree)
            if isinstance(node, Choice)
            for label in node.options
        ]
        drawn = (sample(self._tree, random.Random(0), each) for each in [{}, *known])
        return {name: None for choices in drawn for name in self._values(choices)}

    def _values(self, choices: Choices) -> dict[str, Any]:
        return choices | dict(_named(to_params(self._tree, choices)))

    def broken(self, choices: Choices) -> list[str]:
        """The conditions that a configuration breaks."""
        values = self._values(choices) if self._conditions else {}
        return [condition.text for condition in self._conditions if condition.is_broken(values)]

    @property
    def is_counted(self) -> bool:
        """Whether `count` is exact. It is an upper bound in a space too large to list."""
        return not self._conditions or count(self._tree) <= MOST_LISTED

    def count(self, most: float = math.inf) -> float:
        """How many there are, up to `most`."""
        size = count(self._tree)
        if not (self._conditions and self.is_counted):
            return min(most, size)
        allowed = (choices for choices in combinations(self._tree) if not self.broken(choices))
        return sum(1 for _ in islice(allowed, int(min(most, size))))

    def cells(self) -> Iterator[Choices]:
        """The cells of the grid in which the conditions can be met."""
        for cell in combinations(self._tree, grid_only=True):
            rng = random.Random(0)
            for _ in range(_CELL_DRAWS):
                if not self.broken(choices := sample(self._tree, rng, cell)):
                    yield cell
                    break
                if choices == cell:
                    break
