"""Finding instruments, and what each of them does, in a caption's words."""

import re
from collections.abc import Iterable
from functools import cache

from trocar_trainables.reports.portable.vocabulary import tokenize

TISSUES = frozenset({"tissue", "kidney"})
"""The names that the paper's data gives to a frame's first region, which is no instrument."""

Triplet = tuple[str, ...]
"""An instrument, then the words of its verb and of its target."""


def class_name(text: str) -> str:
    """In a name, case does not matter, and spaces, hyphens and underscores are alike."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def _words(text: str) -> list[str]:
    return tokenize(re.sub(r"[_/-]", " ", text.casefold()))


class Instruments:
    """Where two names overlap, as `forceps` and `bipolar forceps` do, the longer one counts."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted({name for name in names if _words(name)})
        singulars = (re.sub(r"(?<=\w\w)s$", "", " ".join(_words(name))) for name in self.names)
        self._spelt = sorted(zip(singulars, self.names, strict=True))[::-1]
        choices = "|".join(f"({re.escape(spelling)})" for spelling, _ in self._spelt)
        self._pattern = re.compile(rf"(?<!\S)(?:{choices or '(?!)'})(?:e?s)?(?!\S)")
        self._clauses = cache(self._split)

    def named_in(self, caption: str) -> frozenset[str]:
        return frozenset(clause[0] for clause in self._clauses(caption))

    def triplets(self, caption: str) -> frozenset[Triplet]:
        return frozenset(
            tuple(word for word in clause if word not in ("is", "are", "and"))
            for clause in self._clauses(caption)
        )

    def is_list_of_triplets(self, caption: str) -> bool:
        """Whether each instrument starts a clause of the form `hook is dissecting gallbladder`."""
        clauses = self._clauses(caption)
        opens = not clauses or self._pattern.match(" ".join(_words(caption)))
        return bool(opens) and all(each[1:2] in (("is",), ("are",), ("and",)) for each in clauses)

    def _split(self, caption: str) -> list[tuple[str, ...]]:
        """Each instrument that is named, with the words from there up to the next."""
        text = " ".join(_words(caption))
        found = list(self._pattern.finditer(text))
        ends = [match.start() for match in found[1:]] + [len(text)]
        return [
            (self._spelt[(match.lastindex or 1) - 1][1], *text[match.end() : end].split())
            for match, end in zip(found, ends, strict=False)
        ]
