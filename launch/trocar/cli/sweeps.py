"""Commands that run and inspect sweeps."""

import json
import sys
from pathlib import Path

import click

import trocar
from trocar.cli.base import (
    complete_space,
    complete_sweep,
    home_option,
    json_option,
    main,
    space_arguments,
    sweep_argument,
)
from trocar.errors import require_room
from trocar.store.home import Home
from trocar.store.sizes import size_text
from trocar_trainables.wording import counted

address_option = click.option(
    "--address", required=True, envvar="RAY_ADDRESS", help="The Jobs API, as http://HOST:8265."
)
accept_option = click.option(
    "--accept-changes",
    is_flag=True,
    help="Carry on although your code or weights have changed, as when you only mended a crash.",
)


@main.command()
@space_arguments
@accept_option
@home_option
def sweep(space: str, overrides: tuple[str, ...], accept_changes: bool, home: Path | None) -> None:
    """Run a sweep. The same command resumes it; a larger budget or space extends it."""
    trocar.sweep(space, overrides, home=home, accept_changes=accept_changes)


@main.command()
@space_arguments
@home_option
def train(space: str, overrides: tuple[str, ...], home: Path | None) -> None:
    """Train the default configuration, without Ray."""
    trocar.train(space, overrides, home=home)


@main.command()
@click.argument("name", required=False, shell_complete=complete_space)
@home_option
def spaces(name: str | None, home: Path | None) -> None:
    """List the shipped spaces, or print one to start from."""
    for key, text in trocar.spaces(name).items():
        click.echo(text.rstrip() if name else f"{key:18}{text.splitlines()[0].lstrip('# ')}")


@main.command()
@click.argument("pipeline", required=False)
def schema(pipeline: str | None) -> None:
    """Print the JSON Schema of a space, for editors.

    With a PIPELINE, such as segmentation, list every key with its default and meaning instead.
    """
    from trocar.commands.schema import as_text

    found = trocar.schema(pipeline)
    click.echo(as_text(found) if pipeline else json.dumps(found, indent=2))


@main.command()
@space_arguments
@address_option
@click.option("--follow", is_flag=True, help="Print the job's log until it ends.")
@accept_option
@home_option
def submit(
    space: str,
    overrides: tuple[str, ...],
    address: str,
    follow: bool,
    accept_changes: bool,
    home: Path | None,
) -> None:
    """Run a sweep as a detached Ray job."""
    job = trocar.submit(space, overrides, address=address, home=home, accept_changes=accept_changes)
    if follow:
        raise click.exceptions.Exit(trocar.follow(job, address=address))


@main.command()
@click.argument("job")
@address_option
def follow(job: str, address: str) -> None:
    """Print a submitted sweep's log until it ends. JOB is a job's id or a sweep's name."""
    raise click.exceptions.Exit(trocar.follow(job, address=address))


@main.command()
@click.argument("job")
@address_option
def stop(job: str, address: str) -> None:
    """Stop a submitted sweep. JOB is a job's id or a sweep's name."""
    trocar.stop(job, address=address)


@main.command()
@sweep_argument
@json_option
@home_option
def status(name: str, as_json: bool, home: Path | None) -> None:
    """Show a sweep's trials and its best one."""
    from trocar.console.status import print_status

    if as_json:
        click.echo(json.dumps(trocar.status(name, home=home), indent=2))
    else:
        print_status(name, home)


@main.command()
@sweep_argument
@home_option
def sync(name: str, home: Path | None) -> None:
    """Send MLflow what it lacks of a sweep."""
    require_room(Home.at(home).root)
    trocar.sync(name, home=home)
    if trocar.status(name, home=home)["mlflow_is_behind"]:
        raise trocar.RunError(
            f"MLflow still lacks part of {name}. Is MLFLOW_TRACKING_URI as it was for the sweep?"
        )


@main.command()
@click.argument("names", metavar="SWEEP...", nargs=-1, required=True, shell_complete=complete_sweep)
@click.option("--out", type=click.Path(path_type=Path), help="The folder to write to.")
@click.option("--reference", type=int, metavar="TRIAL", help="The grid's cell to compare with.")
@click.option("--metric", "metrics", multiple=True, help="A further column of ablation tables.")
@home_option
def report(
    names: tuple[str, ...],
    out: Path | None,
    reference: int | None,
    metrics: tuple[str, ...],
    home: Path | None,
) -> None:
    """Write one self-contained HTML page about one or more sweeps."""
    click.echo(trocar.report(*names, out=out, reference=reference, metrics=metrics, home=home))


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
@home_option
def ui(port: int, home: Path | None) -> None:
    """Open MLflow's interface, on this machine only."""
    trocar.ui(port=port, home=home)


@main.command()
@sweep_argument
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@home_option
def clean(name: str, yes: bool, home: Path | None) -> None:
    """Remove the checkpoints that a sweep can spare, after listing them."""

    def approve(sizes: dict[Path, int]) -> bool:
        for path, size in sizes.items():
            click.echo(f"{size_text(size):>10}  {path}")
        total = size_text(sum(sizes.values()))
        click.echo(f"{counted(len(sizes), 'checkpoint')} can be removed, which frees {total}.")
        return yes or not sizes or _ask("remove them")

    if freed := trocar.clean(name, home=home, approve=approve):
        click.echo(f"Freed {size_text(sum(freed.values()))}.")


@main.command()
@sweep_argument
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
@home_option
def delete(name: str, yes: bool, home: Path | None) -> None:
    """Delete a sweep and its runs in MLflow. Its registered models stay."""

    def approve(size: int) -> bool:
        click.echo(
            f"{name} takes {size_text(size)}. Its record, checkpoints, report and MLflow runs "
            "would go for good. Models registered from it stay."
        )
        return yes or _ask("delete it")

    if trocar.delete(name, home=home, approve=approve):
        click.echo(f"Deleted {name}.")


def _ask(action: str) -> bool:
    if sys.stdin.isatty():
        return click.confirm(f"{action.capitalize()}?")
    click.echo(f"Add --yes to {action}.")
    return False


@main.command("list")
@json_option
@home_option
def list_home(as_json: bool, home: Path | None) -> None:
    """Show the home's sweeps and models, with their best scores and sizes."""
    from trocar.console.inventory import print_inventory

    found = trocar.list(home=home)
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        print_inventory(found)
