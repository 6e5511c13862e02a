"""Run all that trocar does on a GPU for a few steps, and then the speed benchmark.

Needs neither Ray, Optuna nor MLflow, and downloads nothing. The exit code is 1 if a row fails.
"""

import argparse
import sys

from benchmarks.gpu_check.checks import all_checks
from benchmarks.gpu_check.table import run_checks


def main() -> None:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows whose names hold such a text")
    parser.add_argument(
        "--size", choices=["paper", "tiny"], default="paper", help="tiny is for the tests"
    )
    parser.add_argument("--minutes", type=float, default=9.5, help="the limit for all rows")
    options = parser.parse_args()
    checks = {
        name: check
        for name, check in all_checks(options.size).items()
        if any(text in name for text in ["kernel", *(options.only or [""])])
    }
    if unknown := [text for text in options.only if not any(text in name for name in checks)]:
        parser.error(f"no row's name holds {unknown[0]!r}")
    sys.exit(not run_checks(checks, 60 * options.minutes, essential="kernel"))


main()
