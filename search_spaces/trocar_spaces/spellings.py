"""How other tools write a searched value: W&B, Optuna, Hydra, Ray Tune, NNI, Ax, Katib."""

import math
import re
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from trocar_spaces.keywords import CHOICES, RANGES
from trocar_spaces.ranges import written
from trocar_spaces.syntax import one_line

# Keys and kinds are compared in lower case and without punctuation.
_ROLES = {
    "kind": "distribution type parametertype",
    "low": "min low lower minval minvalue",
    "high": "max high upper maxval maxvalue",
    "bounds": "bounds range",
    "step": "step q",
    "scale": "log logscale scale scaling scaletype scalingtype",
    "options": "values vals choices options categories list",
    "value": "value val",
    "valuetype": "valuetype",
    "mu": "mu",
    "sigma": "sigma",
    "other": "probabilities isordered sortvalues default",
}
_ROLE_OF = {key: role for role, keys in _ROLES.items() for key in keys.split()}
_RANGE = "q?(inv|int)?(log)?(uniform(values|int)?|(rand)?int(eger)?|float|double|real|range|log)"
_NORMAL = "q?(log)?(normal|randn)"
_CHOICE = "categorical|choices?|discrete|gridsearch"
_KIND = re.compile(f"({_RANGE}|{_NORMAL}|{_CHOICE}|const|constant|fixed)(distribution)?")
_NORMAL_SIGMAS = 2
"""A normal distribution becomes the range of this many standard deviations about its mean."""


def respelt(given: dict[str, Any]) -> str | None:
    """Our spelling of a mapping that is another tool's or misspelt. None for any other."""
    # Whatever lacks a part, or has text for a number, is a mapping like any other.
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        return one_line(translate(given))
    if kind := closest_kind(given):
        return one_line({key if key == "step" else kind: value for key, value in given.items()})
    # A distribution that we do not know, with nothing but numbers beside it.
    others = [value for key, value in given.items() if key != "distribution"]
    if "distribution" in given and all(type(value) in (int, float) for value in others):
        return "{uniform: [LOW, HIGH]}"
    return None


def closest_kind(given: dict[str, Any]) -> str | None:
    """The kind of range or choice that a mapping's one list resembles, as `logunifrom` does."""
    keys = [key for key in given if key != "step"]
    if len(keys) != 1 or not isinstance(given[keys[0]], list):
        return None
    return next(iter(get_close_matches(keys[0].lower(), RANGES + CHOICES, 1, 0.82)), None)


def translate(given: dict[str, Any]) -> Any:
    """Our form of another tool's parameter. Raises `KeyError` or the like for anything else."""
    parts = _parts(given)
    kind = parts.get("kind", "")
    if "options" in parts and isinstance(parts["options"], list):
        return {"grid" if kind == "gridsearch" else "choice": parts["options"]}
    if "value" in parts:
        return parts["value"]
    log = "log" in kind or bool(re.search("log|true", str(parts.get("scale")), re.IGNORECASE))
    if re.match(_NORMAL, kind):
        mu, sigma = as_number(parts.get("mu", 0)), as_number(parts.get("sigma", 1))
        low, high = (rounded(mu + side * _NORMAL_SIGMAS * sigma) for side in (-1, 1))
    else:
        low, high = as_number(parts["low"]), as_number(parts["high"])
    # These give the logarithms of their bounds.
    if log and ("normal" in kind or (kind.endswith("loguniform") and low < 0)):
        low, high = rounded(math.exp(low)), rounded(math.exp(high))
    step = as_number(parts.get("step") or int(kind.startswith("q")))
    if kind.startswith("q"):
        integer = isinstance(step, int)
    elif kind in ("", "range") and "valuetype" not in parts:
        integer = all(isinstance(number, int) for number in (low, high, step))
    else:
        integer = "int" in f"{kind} {parts.get('valuetype')}"
    return written(low, high, log, integer, step)


def _parts(given: dict[str, Any]) -> dict[str, Any]:
    """The mapping's values by their roles. A key without a role raises `KeyError`."""
    given = {**given, **dict(given.get("feasibleSpace", {}))}
    parts: dict[str, Any] = {}
    for key, value in given.items():
        word = _squashed(key)
        if _KIND.fullmatch(word) and isinstance(value, list):
            parts |= {"kind": word, "arguments": value}
        elif key == "_value":
            parts["arguments"] = value
        elif key == "distribution" and "feasibleSpace" in given:
            parts["scale"] = value
        elif key != "feasibleSpace" and not (key == "name" and len(given) > 2):
            parts[_ROLE_OF[word]] = value
    if "kind" in parts:
        parts["kind"] = _squashed(parts["kind"])
        if not _KIND.fullmatch(parts["kind"]):
            raise KeyError(parts["kind"])
    elif "name" in given:
        raise KeyError("kind")
    kind, arguments = parts.get("kind", ""), list(parts.get("arguments", parts.get("bounds", [])))
    if arguments and re.match(_CHOICE, kind):
        return parts | {"options": arguments}
    roles = ("mu", "sigma", "step") if re.match(_NORMAL, kind) else ("low", "high", "step")
    return parts | dict(zip(roles[: len(arguments)], arguments, strict=True))


def _squashed(word: Any) -> str:
    return re.sub("[_ -]", "", str(word).lower())


def as_number(given: Any) -> float:
    """Katib writes its numbers as text."""
    number = float(str(given))
    if not math.isfinite(number):
        raise ValueError(given)
    return int(given) if re.fullmatch(r"[-+]?\d+", str(given)) else number


def rounded(number: float) -> float:
    return float(f"{number:.6g}")
