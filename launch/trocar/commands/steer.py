"""`trocar add` and `extend`: steering a sweep from any machine that can write its home."""

from trocar.console.terminal import say
from trocar.execution.asking import ask
from trocar.storage.home import Home, HomePath
from trocar.store.requests import Request
from trocar_spaces import Overrides
from trocar_spaces.syntax import parse_overrides


def add(
    name: str, values: Overrides = (), *, trial: int | None = None, home: HomePath = None
) -> None:
    """Have a sweep train a configuration next, to full length, even if its budget is spent.

    If the sweep is not running, its next run does so.

    Args:
        name: The sweep's name.
        values: Searched parameters, as words such as `learning_rate=3e-4`, or as a mapping. The
            others take their defaults, as in `search.start`.
        trial: Alone, a paused, stopped or failed trial that is to go on. With `values`, the trial
            whose parameters the others take.
        home: The home. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Raises:
        InputError: The space does not hold the configuration, or it has been trained already.
    """
    say(ask(Home.at(home).existing_sweep(name), Request("add", parse_overrides(values), trial)))


def extend(name: str, overrides: Overrides, *, home: HomePath = None) -> None:
    """Give a sweep another budget, a wider space, or other settings of `confirm` and `search`.

    If the sweep is not running, its next run takes them on.

    Args:
        name: The sweep's name.
        overrides: As words such as `budget.trials=80`, or as a mapping from dotted keys to values.
        home: The home. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Raises:
        InputError: A change is wrong, or would make the sweep's trials incomparable.
    """
    say(ask(Home.at(home).existing_sweep(name), Request("extend", parse_overrides(overrides))))
