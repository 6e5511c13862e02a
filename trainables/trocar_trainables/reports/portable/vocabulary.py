"""Captions as words, and words as ids."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

UNK, PAD, BOS, EOS = range(4)

_SPECIAL = ("<unk>", "<pad>", "<bos>", "<eos>")
_LEAST_COUNT = 2
# As the Penn Treebank tokeniser does, keep "x-ray" and "2.5" whole, and split off "'s".
_WORD = re.compile(r"\w+(?:[-/]\w+|(?<=\d)\.\d+)*|'s\b")


def tokenize(caption: str) -> list[str]:
    """Lower-case words, without punctuation."""
    return _WORD.findall(caption.lower().replace("’", "'"))


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]
    after_comma: Sequence[str]
    """Words that usually follow a comma. Models learn no punctuation, so it is put back by this."""

    @staticmethod
    def learn(captions: Iterable[str]) -> "Vocabulary":
        counts: Counter[str] = Counter()
        inner: Counter[str] = Counter()
        opening: Counter[str] = Counter()
        for caption in captions:
            words = tokenize(caption)
            counts.update(words)
            inner.update(words[1:])
            opening.update(w for clause in caption.split(",")[1:] for w in tokenize(clause)[:1])
        kept = sorted(word for word, count in counts.items() if count >= _LEAST_COUNT)
        return Vocabulary([*_SPECIAL, *kept], [w for w in kept if 2 * opening[w] > inner[w]])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words)}

    def encode(self, caption: str) -> list[int]:
        return [BOS, *(self._ids.get(word, UNK) for word in tokenize(caption)), EOS]

    def decode(self, ids: Iterable[int]) -> str:
        """A readable caption, in which a word said twice in a row stands once."""
        words = (self.words[i] for i, _ in itertools.groupby(ids) if i > EOS)
        text = "".join(f", {word}" if word in self.after_comma else f" {word}" for word in words)
        return text.lstrip(", ").replace(" 's", "'s")
