"""`trocar ui`: MLflow's web interface."""

from trocar.console.terminal import say, warn
from trocar.execution.signals import Signals
from trocar.storage.home import Home, HomePath
from trocar.store.record import Record
from trocar.tracking.mirror.thread import sync
from trocar.tracking.server import Server
from trocar.tracking.ui import MODELS, find_pages, serving
from trocar_trainables import InputError


def ui(*, port: int = 5000, home: HomePath = None) -> None:
    """Serve MLflow's web interface on this machine until interrupted, and print links to it.

    The links hold a token, without which other users of the machine get nothing. If
    `MLFLOW_TRACKING_URI` names a server, this only prints links to that server.

    Args:
        port: The port on 127.0.0.1.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Raises:
        InputError: The home holds no sweep, the port is taken, or MLflow cannot be reached.
        RunError: The server stopped by itself.
        Interrupted: Ctrl-C or SIGTERM stopped it.
    """
    place = Home.at(home)
    server = Server(place)
    if server.is_own and not (place.sweep_names() or place.has_database()):
        raise InputError(f"{place} holds no sweep. Run one first, or give --home.")
    pages = find_pages(server, _sync_all(place))
    if server.is_served:
        say(f"MLflow is at {server.name}")
        _print_links({name: f"{server.name.rstrip('/')}/{page}" for name, page in pages.items()})
        return
    with Signals().handled(), serving(server, port, pages) as interface:
        interface.wait_until_ready()
        say(f"MLflow is at {interface.link()}")
        _print_links({name: interface.link(name) for name in pages})
        say("Whoever has one of these links can see the home's frames. Ctrl-C stops it.")
        if server.is_in_bucket:
            say("The home is in a bucket, so the interface only shows, and refuses edits.")
        interface.wait(server)


def _sync_all(home: Home) -> list[Record]:
    """Bring MLflow up to date, and return the records that can be read, the latest first."""
    records = []
    for name in sorted(home.sweep_names(), key=lambda name: -home.sweep(name).changed_at()):
        try:
            sync(home, name)
            records.append(Record.read(home.sweep(name)))
        except InputError as error:
            warn(f"{name} is left out: {error}")
    return records


def _print_links(links: dict[str, str]) -> None:
    for name, link in links.items():
        say(f"  {'Registered models' if name == MODELS else f'Trials of {name}'}: {link}")
