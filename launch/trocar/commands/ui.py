"""`trocar ui`: live pages of the home's sweeps, and MLflow's web interface."""

from trocar.console.terminal import say, warn
from trocar.execution.signals import Signals
from trocar.live.process import serving
from trocar.storage.home import Home, HomePath
from trocar.tracking.mirror.pages import models_link, sweep_link
from trocar.tracking.mirror.thread import sync
from trocar.tracking.server import Server
from trocar_trainables import InputError


def ui(*, port: int = 5000, home: HomePath = None) -> None:
    """Serve live pages of the home's sweeps, and MLflow's interface, until interrupted.

    The links that it prints hold a token, without which other users of the machine get nothing. If
    `MLFLOW_TRACKING_URI` names a server, the pages link to that.

    Args:
        port: The port on 127.0.0.1.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Raises:
        InputError: The port is taken, or MLflow cannot be reached.
        RunError: The server stopped by itself.
        Interrupted: Ctrl-C or SIGTERM stopped it.
    """
    place = Home.at(home)
    (server := Server(place)).checked_client()
    links = {name: sweep_link(place.sweep(name)) for name in _sync_all(place)}
    with Signals().handled(), serving(server, port) as interface:
        interface.wait_until_ready()

        def own_or(link: str, page: str) -> str:
            return link if server.is_served else interface.link(page)

        say(f"The sweeps of {place} are at {interface.link()}")
        for name, link in links.items():
            if link:
                say(f"  Trials of {name}: {own_or(link, f'sweeps/{name}/mlflow')}")
        say(f"  Registered models: {own_or(models_link(server), 'models')}")
        say("Whoever has a link with the token can see frames and steer sweeps. Ctrl-C stops it.")
        if server.is_in_bucket:
            say("The home is in a bucket, so MLflow's pages only show, and refuse edits.")
        interface.wait(server)


def _sync_all(home: Home) -> list[str]:
    """Bring MLflow up to date, and return the sweeps that can be read, the latest first."""
    names = []
    for name in sorted(home.sweep_names(), key=lambda name: -home.sweep(name).changed_at()):
        try:
            sync(home, name)
            names.append(name)
        except InputError as error:
            warn(f"{name} is left out: {error}")
    return names
