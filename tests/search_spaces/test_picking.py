import pytest

from trocar import InputError
from trocar_spaces.picking import picked
from trocar_spaces.tree import parse_params

THRESHOLD = {"threshold": {"uniform": [0.5, 0.9]}}
TREE = parse_params(
    {
        "rate": {"loguniform": [1e-4, 0.1]},
        "size": {"choice": [[96, 64], [128, 96]]},
        "loss": {"choice": ["dice", {"name": "ohem"} | THRESHOLD, {"name": "top"} | THRESHOLD]},
        "batch": 8,
    }
)
OHEM = {"loss": "ohem", "loss.ohem.threshold": 0.6}


@pytest.mark.parametrize(
    ("values", "base", "expected"),
    [
        ({"params.rate": 0.01}, {"rate": 0.1, "loss": "dice"}, {"rate": 0.01, "loss": "dice"}),
        ({"size": [128, 96]}, {}, {"size": "[128, 96]"}),
        ({"loss.ohem.threshold": 0.6}, {"loss": "dice"}, OHEM),
        ({"loss.threshold": 0.6, "loss": "ohem"}, {"loss": "top"}, OHEM),
        ({"loss.threshold": 0.6}, {"loss": "ohem"}, OHEM),
        ({"loss": {"name": "ohem", "threshold": 0.6}}, {}, OHEM),
    ],
)
def test_each_way_to_name_a_value(values, base, expected):
    assert picked(TREE, values, base) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rat": 0.01}, "did you mean 'rate'"),
        ({"batch": 4}, "batch is not searched here"),
        ({"rate": 0.5}, "holds 0.0001 to 0.1, and not 0.5"),
        ({"rate": "fast"}, "not 'fast'"),
        ({"loss": "focal"}, "holds dice, ohem, top"),
        ({"loss": {"name": "ohem", "threshold": 0.1}}, "the space holds"),
        ({"loss": {"name": "ohem", "treshold": 0.6}}, "the space holds"),
        ({"loss.threshold": 0.6}, "stands for several"),
        ({"loss": "dice", "loss.ohem.threshold": 0.6}, "is not searched here"),
    ],
)
def test_what_the_space_does_not_hold_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        picked(TREE, values, {})
