"""The keys that have a meaning of their own under `params`."""

KINDS = {
    (False, False): "uniform",
    (True, False): "loguniform",
    (False, True): "int",
    (True, True): "logint",
}
"""The key of a range, by whether it is on a log scale and whether its values are whole."""

RANGES = tuple(KINDS.values())
CHOICES = ("choice", "grid")

VARIANT = "variant"
"""A key whose chosen option is merged into the mapping that holds it."""
