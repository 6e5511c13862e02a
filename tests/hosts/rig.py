"""Several hosts on one machine, for tests and benchmarks. Run it as root, inside `.ci/offline`.

    with rig(folder) as hosts:
        bucket = hosts.bucket()
        hosts.environment |= bucket.variables
        head, worker = hosts.add(), hosts.add()
        cluster = RayCluster(head)
        cluster.join(worker)
        head.succeed("trocar", "sweep", "demo", "--home", bucket.url, env=cluster.variables)

A host has its own network, name, processes, /tmp, /run and /dev/shm, and so its own HOME and cache.
All other files are shared, as is `folder`. File locks are the one kernel's, so they never expire.
Hosts know each other's names. The calling process reaches them by `address`, and they reach it at
`Rig.address`. Nothing has a gateway.
"""

import ctypes
import importlib.util
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.buckets import client, stores, weed_command
from tests.cluster.ray_cluster import TOKEN, private_environment
from tests.programs import (
    REPOSITORY,
    absent,
    background,
    is_alive,
    program,
    run,
    succeed,
    wait_until,
)

# A host's first process. Ignoring SIGCHLD has the kernel collect its orphans.
INIT = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(); signal.pause()"
# Ray learns its own address by asking for a route to a public server. Hosts are told theirs.
OWN_ADDRESS = "\nnode_ip_address_from_perspective = lambda address=None: {!r}\n"
ENVIRONMENT = {
    "HOME": "/tmp/home",
    "TMPDIR": "/tmp",
    "XDG_CACHE_HOME": "/tmp/cache",
    "RAY_AUTH_TOKEN": TOKEN,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    # A client that has no keys must not ask a cloud's metadata service for some.
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "http://127.0.0.1:1",
}


def _ip(*words):
    succeed(program("ip"), *words)


def _fork_into(pid):
    """Put this thread's next children in the process table of `pid`."""
    with Path(f"/proc/{pid}/ns/pid").open() as table:
        if ctypes.CDLL(None, use_errno=True).setns(table.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns failed")


class Host:
    def __init__(self, rig, name, number):
        self.rig, self.name, self.address = rig, name, f"{rig.network}.{number}"
        self._port, self._mac = f"{rig.switch}p{number}", f"02:00:00:00:01:{number:02x}"
        self._init, self._hidden = None, []

    def run(self, *command, env=None, cwd=None):
        """Run to the end, by default in the shared folder.

        `env` changes the rig's variables, and a value of None removes one.
        """
        with self._entered(command, env, cwd) as (words, variables):
            return run(*words, env=variables)

    def succeed(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, f"{done.stdout}\nIt ended with the code {done.returncode}."
        return done.stdout

    @contextmanager
    def background(self, *command, env=None, cwd=None):
        """As `tests.programs.background`. Its `process` is the command itself."""
        log = self.rig.scratch(f"{self.name}-{Path(command[0]).name}").with_suffix(".log")
        with ExitStack() as stack:
            with self._entered(command, env, cwd) as (words, variables):
                started = stack.enter_context(background(words, log, variables))
            yield started

    def path(self, path):
        """Where the calling process finds what this host has at an absolute path."""
        return Path(f"/proc/{self._init.pid}/root{path}")

    def processes(self):
        table, found = Path(f"/proc/{self._init.pid}/ns/net").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == table:
                    found.append(process)
        return [process for process in found if process.pid != self._unshare.pid]

    def cut(self):
        """Drop all its packets, without a word to either side."""
        _ip("link", "set", self._port, "nomaster")

    def restore(self):
        _ip("link", "set", self._port, "master", self.rig.switch)

    def freeze(self):
        """Stop its processes. Its kernel still accepts connections."""
        stopped = set()
        while running := set(self.processes()) - stopped:
            self._signal(running, signal.SIGSTOP)
            stopped |= running

    def thaw(self):
        self._signal(self.processes(), signal.SIGCONT)

    def hide(self, folder):
        """Give it an empty folder of its own in place of a shared one, also after a new boot."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._mount("-t", "tmpfs", "none", folder)
        self._hidden.append(folder)

    def reveal(self, folder):
        self.succeed("umount", "--lazy", folder, cwd="/")
        self._hidden.remove(folder)

    def power_off(self):
        """End all that it runs. Its peers are not told, and its own files are lost."""
        if self._init:
            _ip("link", "delete", self._port)
            processes = [process for process in self.processes() if process != self._init]
            self._init.kill()
            self._unshare.kill()
            self._unshare.wait()
            wait_until(lambda: not any(map(is_alive, processes)))
            self._init = None

    def power_on(self):
        assert not self._init, f"{self.name} is on"
        apart = ["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        command = ["unshare", *apart, sys.executable, "-uISc", INIT]
        self._unshare = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        assert self._unshare.stdout.readline(), f"{self.name} did not boot"
        self._unshare.stdout.close()
        (self._init,) = psutil.Process(self._unshare.pid).children()
        self._plug_in()
        self._mount_own_files()

    def _plug_in(self):
        far_end = ["peer", "name", "eth0", "address", self._mac, "netns", self._init.pid]
        _ip("link", "add", self._port, "up", "master", self.rig.switch, "type", "veth", *far_end)
        script = 'hostname "$0"; ip address add "$1/24" dev eth0; ip link set eth0 up'
        self.succeed("sh", "-ec", f"{script}; ip link set lo up", self.name, self.address)

    def _mount_own_files(self):
        own = self.rig.scratch(self.name)
        (own / "tmp/home").mkdir(parents=True)
        (own / "tmp").chmod(0o1777)
        (own / "tmp/home/ray_bootstrap_config.yaml").write_text("{}")
        (own / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self._mount("--bind", own / "nsswitch.conf", "/etc/nsswitch.conf")
        self._mount("--bind", self.rig.names, "/etc/hosts")

        needed = [REPOSITORY, Path(sys.prefix), Path(sys.base_prefix), self.rig.folder]
        for folder in (folder for folder in needed if folder.is_relative_to("/tmp")):
            self._mount("--mkdir", "--bind", folder, own / folder.relative_to("/"))
        ray = Path(importlib.util.find_spec("ray").origin).parent
        module = ray / "_common/network_utils.py"
        (own / module.name).write_text(module.read_text() + OWN_ADDRESS.format(self.address))
        self._mount("--bind", own / module.name, module)
        self._mount("--rbind", own / "tmp", "/tmp")
        for folder in ["/run", "/dev/shm", module.with_name("__pycache__"), *self._hidden]:
            self._mount("--mkdir", "-t", "tmpfs", "none", folder)

    def _mount(self, *words):
        self.succeed("mount", *words, cwd="/")

    @contextmanager
    def _entered(self, command, env, cwd):
        """Start one process in the block. `nsenter --pid` would stand between it and its caller."""
        assert self._init, f"{self.name} is off"
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--uts", "--ipc", "--mount"]
        words = [*enter, "env", f"--chdir={cwd or self.rig.folder}", *command]
        variables = self.rig.environment | (env or {})
        _fork_into(self._init.pid)
        try:
            yield words, {name: str(text) for name, text in variables.items() if text is not None}
        finally:
            _fork_into("self")

    @staticmethod
    def _signal(processes, number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Rig:
    """`environment` holds the variables of every command, and may be changed."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self._own = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._hosts, self._numbers = [], itertools.count(1)
        inherited = private_environment(self._own).items()
        self.environment = {name: text for name, text in inherited if not name.startswith("AWS_")}
        self.environment |= ENVIRONMENT

        # Rigs that run side by side each take the first number that is free.
        add = [program("ip"), "link", "add"]
        number = next(n for n in range(99) if not run(*add, f"rig{n}", "type", "bridge").returncode)
        self.switch, self.network = f"rig{number}", f"10.88.{number}"
        stack.callback(_ip, "link", "delete", self.switch)
        self.address = f"{self.network}.254"
        _ip("link", "set", self.switch, "address", "02:00:00:00:01:fe", "up")
        _ip("address", "add", f"{self.address}/24", "dev", self.switch)
        self.names = self._own / "hosts"
        self.names.write_text("127.0.0.1 localhost\n")

    def add(self, name=None):
        """A new host, switched on. Left unnamed, the third is `h3`."""
        number = len(self._hosts) + 1
        host = Host(self, name or f"h{number}", number)
        self._hosts.append(host)
        with self.names.open("a") as names:
            names.write(f"{host.address} {host.name}\n")
        self._stack.callback(host.power_off)
        host.power_on()
        return host

    def bucket(self, name="lab"):
        bucket = Bucket(self.add(f"s3-{name}"), name)
        self._stack.callback(bucket.stop)
        bucket.start()
        return bucket

    def scratch(self, name):
        """An unused path, which no host sees."""
        return self._own / f"{next(self._numbers)}-{name}"


@contextmanager
def rig(folder):
    """A switch with no hosts yet. All that runs on them ends with the block."""
    if os.geteuid():
        absent("making hosts needs root")
    for device, addresses in psutil.net_if_addrs().items():
        connected = any(address.family != socket.AF_PACKET for address in addresses)
        if connected and device != "lo" and not device.startswith("rig"):
            absent(f"hosts are made only inside .ci/offline, and this network has {device}")
    with ExitStack() as stack:
        yield Rig(Path(folder).resolve(), stack)


class Bucket:
    """SeaweedFS on a host of its own. `variables` lead a client to it, and `client` is boto3's.

    After `stop` it refuses connections, after `host.cut` or `host.freeze` it gives no answer.
    """

    def __init__(self, host, name):
        self.host, self.name, self.url = host, name, f"s3://{name}"
        self.endpoint = f"http://{host.address}:8333"
        key, secret = "the-rigs-access-key", "the-rigs-secret-key"
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
        }
        self.client = client(self.endpoint, key, secret)
        self._server = ExitStack()

    def start(self):
        """Returns once it stores objects. After `stop` that takes half a minute."""
        self.host.path("/tmp/s3").mkdir(exist_ok=True)
        words = weed_command({"dir": "/tmp/s3", "s3.ip.bind": self.host.address})
        server = self.host.background(*words, env=self.variables, cwd="/tmp/s3")
        self._server.enter_context(server).until(lambda: stores(self.client, self.name))

    def stop(self):
        self._server.close()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=self.name, Prefix=prefix).search("Contents[].Key")
        return [key for key in found if key]


class RayCluster:
    """`ray start --head` on a host. Ray ends when its hosts are powered off.

    `variables` lead a driver on one of its hosts to it.
    """

    def __init__(self, head, cpus=0):
        self.address = f"{head.address}:6379"
        self.variables = {"RAY_ADDRESS": self.address}
        self._start(head, cpus, "--head", "--include-dashboard=False")

    def join(self, host, cpus=1):
        self._start(host, cpus, f"--address={self.address}")

    @staticmethod
    def _start(host, cpus, *options):
        size = [f"--num-cpus={cpus}", "--object-store-memory=80000000"]
        command = "ray", "start", *size, *options
        # A node gives its helpers a fixed 15 s to start, which a loaded machine can miss.
        if all(host.run(*command, cwd="/tmp").returncode for _ in range(3)):
            host.succeed(*command, cwd="/tmp")
