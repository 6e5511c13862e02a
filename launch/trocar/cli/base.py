"""The command group, its shared options, and the exit codes."""

import io
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from trocar.errors import Interrupted, RunError
from trocar.storage.home import Home
from trocar_trainables.errors import InputError
from trocar_trainables.runtime.collector import collect_less_often
from trocar_trainables.storage.objects import StoreError
from trocar_trainables.training.devices import keep_freed_memory

Command = TypeVar("Command", bound=Callable[..., Any])

FAILED, BAD_INPUT, REFUSED = 1, 2, 3
PATH = click.Path(path_type=Path)


def _end(message: str, code: int) -> NoReturn:
    from trocar.console.terminal import warn

    warn(message)
    raise click.exceptions.Exit(code)


def _terminate(number: int, frame: Any) -> NoReturn:
    raise Interrupted(number)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A terminal that cannot show a class's name must not end the command.
            sys.stdout.reconfigure(errors="backslashreplace")
        previous = signal.signal(signal.SIGTERM, _terminate)
        try:
            return super().invoke(ctx)
        except InputError as error:
            _end(f"Error: {error}", BAD_INPUT)
        except BrokenPipeError:
            raise
        except (RunError, OSError) as error:
            is_refusal = isinstance(error, StoreError) and error.is_refusal
            _end(f"Error: {error}", BAD_INPUT if is_refusal else FAILED)
        except KeyboardInterrupt as interrupt:
            number = interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT
            resumes = ctx.invoked_subcommand in ("sweep", "train", "longer")
            _end("Stopped." + " The same command carries on from here." * resumes, 128 + number)
        finally:
            signal.signal(signal.SIGTERM, previous)


def _inherited(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """`--home` may stand before the command's name as well as after it."""
    return value or ctx.find_root().params.get("home")


_home_option = click.option(
    "--home",
    metavar="FOLDER|URL",
    callback=_inherited,
    help="Where sweeps, caches and MLflow's data live. [default: $TROCAR_HOME or ./trocar-home]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def complete_space(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from trocar_spaces import shipped_spaces

    folder, slash, _ = start.rpartition("/")
    nearby = [folder + slash + path.name for path in Path(folder + slash).glob("*.y*ml")]
    return [name for name in (*shipped_spaces(), *nearby) if name.startswith(start)]


def complete_sweep(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [
        name for name in Home.at(ctx.params.get("home")).sweep_names() if name.startswith(start)
    ]


def space_arguments(command: Command) -> Command:
    overrides = click.argument(
        "overrides",
        nargs=-1,
        metavar="[KEY=VALUE]...",
        help="Changes to the space, with dotted keys and YAML values, as in budget.trials=8.",
    )
    space = click.argument(
        "space", shell_complete=complete_space, help="A YAML file, or a name from `trocar spaces`."
    )
    return space(overrides(command))


sweep_argument = click.argument(
    "name", metavar="SWEEP", shell_complete=complete_sweep, help="A name from `trocar list`."
)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trocar")
@_home_option
def main(home: str | None) -> None:
    """Hyperparameter search for surgical computer vision.

    SPACE is a YAML file or a shipped name, and SWEEP is a space's name. MODEL is a registered
    name, meaning its champion, or an MLflow model URI. To try it: trocar sweep demo

    Exit codes: 0 done, 1 failed, 2 bad input, 3 promotion refused, 128+N stopped by signal N.
    """
    collect_less_often()
    # These two train in this process.
    if click.get_current_context().invoked_subcommand in ("train", "promote"):
        keep_freed_memory()


def command_with_home(function: Callable[..., None]) -> click.Command:
    """Add a command to `trocar`, with `--home` as its last option."""
    return _home_option(main.command()(function))
