"""Commands that watch and steer a sweep."""

import sys
from typing import Any

import click

import trocar
from trocar.cli.base import command_with_home, json_option, print_json, sweep_argument


@command_with_home
@sweep_argument
@click.option("--all", "is_all", is_flag=True, help="List every trial, not only the best ten.")
@click.option("--watch", is_flag=True, help="Keep it current until the sweep stops.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each trial, as CSV.")
@json_option
def status(
    name: str, is_all: bool, watch: bool, as_csv: bool, as_json: bool, home: str | None
) -> None:
    """Show how far a sweep is, what it has gained, and its best trials. It may be running."""
    from trocar.commands.wrapper import as_command

    if watch + as_csv + as_json > 1:
        raise click.UsageError("Give only one of --watch, --csv and --json.")
    if as_json:
        print_json(trocar.status(name, home=home))
    elif as_csv:
        from trocar_trainables.media.tables import write_rows

        rows = trocar.trials(name, home=home)
        write_rows(sys.stdout, list(rows[0]) if rows else [], (list(row.values()) for row in rows))
    else:
        from trocar.console.status import print_status

        as_command(print_status)(name, is_all, watch, home)


@command_with_home
@sweep_argument
@click.option(
    "--trial", type=int, help="Print this trial's output, and its traceback if it failed."
)
def logs(name: str, **options: Any) -> None:
    """Print a sweep's log, or a trial's."""
    from trocar.text import plain

    click.echo(plain(trocar.logs(name, **options)), nl=False)


@command_with_home
@click.option(
    "--port", type=click.IntRange(1, 65535), default=5000, show_default=True, help="On 127.0.0.1."
)
def ui(port: int, home: str | None) -> None:
    """Watch and steer the home's sweeps in a browser, and compare their trials in MLflow.

    It listens on this machine only. Use the printed link, which holds a token.
    """
    trocar.ui(port=port, home=home)


@command_with_home
@sweep_argument
@click.argument(
    "values", nargs=-1, metavar="[KEY=VALUE]...", help="Searched values, as in learning_rate=3e-4."
)
@click.option(
    "--trial", type=int, help="The trial to take the other values from, or to go on with."
)
def add(name: str, values: tuple[str, ...], **options: Any) -> None:
    """Have a sweep train a configuration next, to full length, even if its budget is spent.

    With --trial alone, that paused, stopped or failed trial goes on.
    """
    trocar.add(name, values, **options)


@command_with_home
@sweep_argument
@click.argument(
    "overrides", nargs=-1, required=True, metavar="KEY=VALUE...", help="As in budget.trials=80."
)
def extend(name: str, overrides: tuple[str, ...], home: str | None) -> None:
    """Give a sweep another budget or a wider space, whether it is running or not."""
    trocar.extend(name, overrides, home=home)


@command_with_home
@sweep_argument
@click.option("--epochs", type=int, required=True, help="The new full length.")
@click.option("--leaders", type=int, default=3, show_default=True, help="How many to train.")
@click.option("--name", "new_name", help="Of the new sweep. [default: SWEEP-EPOCHS]")
def longer(name: str, **options: Any) -> None:
    """Train a sweep's leaders and its baseline for more epochs, as a new sweep."""
    trocar.longer(name, **options)
