"""The values of a configuration's dimensions, as text for a reader."""

import re

from trocar.text.values import brief, flatten
from trocar_spaces.tree import Choice, Dimension, Label, choose, dimensions, plainest, to_params


def value_text(node: Dimension, value: Label) -> str:
    """A dimension's value. An option without a name is written as the settings that it fixes.

    The record calls such an option `option1`, which tells a reader nothing.
    """
    if not (isinstance(node, Choice) and re.fullmatch(r"option\d+", str(value))):
        return brief(value)
    if value not in node.options:
        return str(value)
    fixed = {label: _fixed_settings(node, label) for label in node.options}
    others = [settings for label, settings in fixed.items() if label != value]
    telling = [each for each in fixed[value] if not all(each in other for other in others)]
    return " ".join(telling or fixed[value]) or str(value)


def _fixed_settings(node: Choice, label: Label) -> list[str]:
    option = node.options[label]
    searched = {inner.name for inner, _ in dimensions(option)}
    return [
        f"{key}={brief(value)}" if key else brief(value)
        for key, value in flatten(to_params(option, choose(option, plainest)))
        if f"{node.name}.{label}.{key}" not in searched
    ]
