"""The checks and error handling that all public functions share."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from trocar.console.terminal import print_log
from trocar.environment import direct_loopback
from trocar.storage.home import Home, refuse_uri
from trocar_trainables.runtime.recipe import begin_visit


def as_command(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a public function.

    It refuses a URI as `out`, keeps loopback traffic from a proxy, and works within `Home.in_use`.
    """
    print_log()
    signature = inspect.signature(function)

    @functools.wraps(function)
    def command(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options).arguments
        if out := given.get("out"):
            refuse_uri(out, "--out must be a local path", "Write there, then copy the result.")
        begin_visit()
        home = Home.at(given.get("home")) if "home" in signature.parameters else None
        with direct_loopback(), home.in_use(Path(out) if out else None) if home else nullcontext():
            return function(*arguments, **options)

    return command
