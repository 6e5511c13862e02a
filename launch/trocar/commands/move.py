"""`trocar move`: copying a home between disks and buckets."""

from pathlib import Path

from trocar.console.terminal import say
from trocar.storage.home import Home
from trocar.storage.moving import copy_home
from trocar.tracking.server import Server
from trocar_trainables import InputError
from trocar_trainables.wording import some


def move(source: str | Path, destination: str | Path) -> list[str]:
    """Copy a whole home to a folder or a bucket. The source stays as it is.

    The same call finishes a copy that was interrupted. Until then, no command takes it for a home.

    Args:
        source: The home, as `home` gives one elsewhere.
        destination: A folder or a bucket's URL that holds no home.

    Returns:
        What was left out besides the cache and the locks: your own files beside the home's, and
        links that lead to a folder or out of the home.

    Raises:
        InputError: The source holds no home, something runs in it, or the destination holds one.
        RunError: The source changed meanwhile, or the destination failed.
    """
    if not (source and destination):
        raise InputError("give both the source and the destination.")
    old, new = Home.at(source), Home.at(destination)
    with old.disks.explained(), new.in_use():
        left_out = copy_home(old, new)
        # This rewrites MLflow's absolute locations.
        with (server := Server(new, None)).changing():
            server.checked_client()
    say(f"Copied {old} to {new}, without the cache, which is rebuilt.")
    if left_out:
        say(f"Also left out: {some(left_out, 10)}.")
    say(f"Work with --home {new} from now on. Then remove the files of {old}, which is unchanged.")
    return left_out
