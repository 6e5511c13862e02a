"""What the words in a path say about a file: whether it is a mask, and its split and video."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trocar_trainables.segmentation.data.formats.manifest import SPLIT_NAMES
from trocar_trainables.segmentation.data.listing import folded

VOC_MASKS = ("segmentationclass", "segmentationclasspng", "segmentationclassaug")
"""In the order of preference. `SegmentationObject` numbers things, not classes."""
MASK_WORDS = {"mask", "label", "annotation", "annot", "gt", "seg", "semseg", "segmentation"}
MASK_WORDS |= {"groundtruth", "truth", *VOC_MASKS}
FRAME_WORDS = {"image", "img", "frame", "rgb", "raw", "left", "ground", "jpegimage"}
ROLE_WORDS = MASK_WORDS | FRAME_WORDS
DELIVERY = re.compile(
    r"(?i)(?<![a-z])(cent(er|re)|hospital|site|clinic|batch|part|(data|sub)?set|ds|fold|release"
    r"|round|delivery|export|job|annotator|cam(era)?)(?![a-z])"
)
"""Words of folders that say how frames were delivered, and so name neither a video nor a class."""

_PATIENT, _OPERATION = "patient|pat|subject", "case|surgery|operation|procedure|op"
_WORDS = (_PATIENT, f"{_PATIENT}|{_OPERATION}", "video|vid|recording")
WHOLES = [re.compile(rf"(?i)(?<![a-z])(?:{words})[ _-]?\d+") for words in _WORDS]
"""Names of what may span several sequences or clips."""
PERSON = WHOLES[1]
NAMED = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(_WORDS)}|sequence|seq)[ _-]?\d+")

_JOINED = re.compile(f"(default|{'|'.join(SPLIT_NAMES)})({'|'.join(sorted(ROLE_WORDS))})s?")
"""A split and a role without a gap, as in CamVid's `trainannot`."""


def written_words(name: str) -> list[str]:
    """A name's runs of letters and of digits."""
    return re.findall(r"\d+|[^\W\d_]+", name)


@functools.lru_cache(1024)
def words(name: str) -> tuple[str, ...]:
    """A name's words in lower case, with `masks` as `mask` and `trainannot` as two."""
    found: list[str] = []
    for word in written_words(folded(name)):
        if joined := _JOINED.fullmatch(word):
            found += joined.groups()
        else:
            found.append(word[:-1] if word.endswith("s") and word[:-1] in ROLE_WORDS else word)
    return tuple(found)


def names_masks(parts: Iterable[str]) -> bool:
    """Whether any of these names has a word such as `mask`."""
    return any(not MASK_WORDS.isdisjoint(words(part)) for part in parts)


def named_splits(name: str) -> list[str]:
    """The splits that a file's or folder's name mentions."""
    return list(dict.fromkeys(SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES))


def is_plain(name: str) -> bool:
    """Whether a folder's name tells only its split or role, as `train` and `left_frames` do."""
    return bool(named_splits(name)) or ROLE_WORDS.issuperset(words(name))


def folder_splits(paths: Sequence[Path]) -> list[str]:
    """The split that each path's folders name, or "". Folders that all paths share do not count."""
    shared = shared_depth({path.parts[:-1] for path in paths})
    return [
        next((split for part in path.parts[shared:-1] for split in named_splits(part)), "")
        for path in paths
    ]


def video_in(path: Path, pattern: str) -> str:
    """What `--video-pattern` finds in a file's name, or else in its path; "" if nothing."""
    compiled = re.compile(pattern)
    texts = (path.name, path.as_posix(), f"/{path.as_posix()}")
    found = next(filter(None, map(compiled.search, texts)), None)
    return (found and found[min(1, compiled.groups)]) or ""


def shared_depth(paths: Iterable[Sequence[str]]) -> int:
    """How many leading folders all the paths have in common."""
    return len(os.path.commonprefix([tuple(each) for each in paths]))  # noqa: RUF071
