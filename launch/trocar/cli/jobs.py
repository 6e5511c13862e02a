"""Commands that run a sweep as a cluster's job."""

import os
from typing import Any

import click

import trocar
from trocar.cli.base import PATH, REFUSED, command_with_home, space_arguments
from trocar.cli.sweeps import accept_option

address_option = click.option(
    "--address", help="Ray's Jobs API, as http://HOST:8265. Left out, it is $RAY_ADDRESS."
)


@command_with_home
@space_arguments
@address_option
@click.option("--slurm", is_flag=True, help="Submit to Slurm, for the space's resources.")
@click.option(
    "--sbatch",
    metavar="OPTIONS",
    multiple=True,
    help="Options of sbatch, as in '--partition=gpu --time=8:00:00'. Repeatable.",
)
@click.option("--image", type=PATH, help="An Apptainer image to run the Slurm job in.")
@click.option("--dry-run", is_flag=True, help="Only print the Slurm job's script.")
@click.option("--here", is_flag=True, help="Be the job: the entry point for one of your own.")
@click.option("--note", nargs=2, hidden=True)
@click.option("--close", is_flag=True, hidden=True)
@click.option("--report", is_flag=True, help="Write the report after the sweep.")
@click.option("--promote", metavar="NAME", help="Then promote the winner as NAME.")
@click.option("--follow", is_flag=True, help="Print the job's log until it ends.")
@accept_option
def submit(follow: bool, here: bool, note: tuple[str, str], close: bool, **arguments: Any) -> None:
    """Run a sweep as a detached job of Ray's or Slurm's. Submitting again resumes or extends it.

    A Ray job is sent your own modules, or a script's folder. Give --home and the data as the
    cluster sees them. A Slurm job reads your files where they are.
    """
    if here:
        _be_the_job(note, close, **arguments)
        return
    job = trocar.submit(**arguments)
    if arguments["dry_run"]:
        click.echo(job, nl=False)
    elif follow:
        address = None if arguments["slurm"] else arguments["address"] or os.environ["RAY_ADDRESS"]
        raise click.exceptions.Exit(trocar.follow(job, address=address, home=arguments["home"]))


def _be_the_job(note: tuple[str, str], close: bool, **given: Any) -> None:
    """Run the sweep, its report and its promotion. With `close`, only tidy up after a driver."""
    from trocar.commands.jobs import close_runs, sweep_of_job
    from trocar.commands.wrapper import as_command

    space, overrides, home, model = (
        given[key] for key in ("space", "overrides", "home", "promote")
    )
    if any(given[key] for key in ("address", "slurm", "sbatch", "image", "dry_run")):
        raise trocar.InputError("--here runs in this process, and takes no option for a cluster.")
    name = as_command(sweep_of_job)(space, overrides, home, note, model)
    if close:
        as_command(close_runs)(name, home)
        return
    status = trocar.sweep(space, overrides, home=home, accept_changes=given["accept_changes"])
    if status["state"] != "finished":
        raise trocar.InputError(f"the sweep {name!r} is already running, so this job ends.")
    if given["report"]:
        click.echo(f"Report: {trocar.report(name, home=home)}")
    if model and not trocar.promote(name, model, home=home).is_champion:
        raise click.exceptions.Exit(REFUSED)


@command_with_home
@click.argument("job")
@address_option
def follow(job: str, **options: Any) -> None:
    """Print a submitted sweep's log until it ends. JOB is a sweep's name or a job's id.

    It ends with the job's exit code. Ctrl-C leaves the sweep running. It needs no --address where
    it can read the sweep's home.
    """
    raise click.exceptions.Exit(trocar.follow(job, **options))


@command_with_home
@click.argument("job")
@click.option("--trial", type=int, help="Stop only this trial, for good.")
@address_option
def stop(job: str, **options: Any) -> None:
    """Stop a sweep, wherever it runs. JOB is the name of a sweep in the home, or a job's id."""
    trocar.stop(job, **options)
