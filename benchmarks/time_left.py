"""How far off a running sweep's time left is, from a third of the way on.

Run from the repository's root as `python -m benchmarks.time_left SPACE [KEY=VALUE]...`. It runs the
sweep in a new home, once for each seed, and asks for its status each second or so.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import click

import trocar

_TOLERANCE = 0.25


def estimates(words: list[str], home: str) -> list[tuple[float, float]]:
    """Running times, each with the time left that was given then."""
    command = [sys.executable, "-m", "trocar", "sweep", *words, "name=timed", "--home", home]
    seen = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None:
            with suppress(trocar.InputError):
                progress = trocar.status("timed", home=home)["progress"]
                seen.append((progress["seconds"], progress["seconds_left"]))
            time.sleep(0.5 + len(seen) / 100)
    return [(at, left) for at, left in seen if left]


@click.command(help=__doc__)
@click.argument("words", nargs=-1, required=True)
@click.option("--seeds", type=int, multiple=True, default=[0], show_default=True)
def main(words: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    for seed in seeds:
        with tempfile.TemporaryDirectory() as home:
            seen = estimates([*words, f"search.seed={seed}"], home)
            status = trocar.status("timed", home=home)
        total = status["seconds"]
        pairs = [(left, total - at) for at, left in seen if total / 3 <= at < total]
        errors = [abs(left / true - 1) for left, true in pairs]
        figures = {
            "seconds": total,
            "share within 25%": statistics.fmean(error <= _TOLERANCE for error in errors),
            "median error": statistics.median(errors),
            "largest error, as a share of the whole": max(abs(a - b) for a, b in pairs) / total,
        }
        result = {"seed": seed, "best": status["best"], "baseline": status["baseline"]}
        click.echo(json.dumps({k: round(v, 2) for k, v in figures.items()} | result))
        for at, left in seen[:: len(seen) // 20 or 1]:
            click.echo(
                f"After {at:.0f} s: {left:.0f} s said, and {total - at:.0f} s left", err=True
            )


if __name__ == "__main__":
    main()
