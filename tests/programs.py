"""Finding, running and ending the outside programs that tests use."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests

REPOSITORY = Path(__file__).parents[1]
INFRA = REPOSITORY / "infra"


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def absent(what):
    """CI installs everything, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def search_path():
    tools = Path(os.environ.get("TROCAR_TOOLS", "/opt/trocar-tools"), "bin")
    debian = ["/usr/sbin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    return os.pathsep.join(
        map(str, [Path(sys.executable).parent, os.environ["PATH"], tools, *debian])
    )


def program(name):
    found = shutil.which(name, path=search_path())
    return found or absent(f"{name} is not installed; .ci/install-services installs it")


def run(*command, **options):
    """Run to the end. What it printed on either stream is in `stdout`."""
    return subprocess.run(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        **options,
    )


def succeed(*command, **options):
    done = run(*command, **options)
    # The code comes last, where a log that is cut short still has it.
    assert done.returncode == 0, f"{done.stdout}\nIt ended with the code {done.returncode}."
    return done.stdout


def namespaces(*options):
    """The words that run a command in new namespaces."""
    words = [program("unshare"), *(["--map-root-user"] if os.geteuid() else []), *options]
    if run(*words, "true").returncode:
        absent(f"this user may not run unshare {' '.join(options)}")
    return words


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


class Background:
    def __init__(self, process, log):
        self.process, self.log = process, log

    @property
    def output(self):
        return self.log.read_text()

    def until(self, condition):
        """Wait for a condition to hold, while the process stays alive."""

        def holds():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"{self.log.stem} has ended"
            return value

        return wait_until(holds, 400)

    def wait(self):
        return self.process.wait(600)

    def family(self):
        """Every process that it started, even those that have left its session or lost a parent."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_FAMILY") == str(self.log):
                    found += [process, *process.children(recursive=True)]
        return set(found)

    def kill(self):
        while family := self.family():
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            time.sleep(0.1)
        self.process.kill()
        self.process.wait()


@contextmanager
def background(command, log, env, **options):
    with log.open("w") as stream:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=subprocess.STDOUT,
            env=env | {"TEST_FAMILY": str(log)},
            start_new_session=True,
            **options,
        )
    started = Background(process, log)
    try:
        yield started
    finally:
        started.kill()
        # pytest shows this if the test fails.
        print(f"{log}:\n{started.output}")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=10).ok


@contextmanager
def serving(module, url, log, env, **options):
    """Run `python -m MODULE...` from when it answers until the block ends."""
    with background([sys.executable, "-m", *module], log, env, **options) as server:
        server.until(lambda: answers(url))
        yield


@contextmanager
def mlflow_server(database, folder):
    """Yields the URI of a server that keeps `store/` and `server.log` in the folder."""
    (port,) = free_ports(1)
    words = ["mlflow", "server", f"--port={port}", "--workers=1"]
    words += [
        f"--backend-store-uri=sqlite:///{database}",
        f"--artifacts-destination={folder}/store",
    ]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving(words, f"http://127.0.0.1:{port}/health", folder / "server.log", env):
        yield f"http://127.0.0.1:{port}"
