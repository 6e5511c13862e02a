"""The faults that other tests rely on do happen."""

import socket
import sys

import pytest

from tests.programs import wait_until

pytestmark = pytest.mark.slow


def greets(host):
    try:
        with socket.create_connection((host.address, 80), timeout=1) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return connection.recv(4) == b"HTTP"
    except OSError:
        return False


def test_hosts_are_apart_and_fail_on_their_own(hosts, tmp_path):
    one, two = hosts.add(), hosts.add()
    one.succeed("touch", "shared", "/tmp/own")
    assert two.succeed("sh", "-c", "hostname; ls . /tmp/own 2>&-; :") == "h2\n.:\nshared\n"
    assert two.succeed("ip", "route").split()[0::9] == [f"{hosts.network}.0/24"]
    two.hide(tmp_path)
    assert (one.succeed("ls"), two.succeed("ls")) == ("shared\n", "")

    with one.background(sys.executable, "-m", "http.server", "80") as server:
        server.until(lambda: greets(one))
        for fail, mend in [(one.cut, one.restore), (one.freeze, one.thaw)]:
            fail()
            assert not greets(one)
            mend()
            wait_until(lambda: greets(one))
        one.power_off()
        assert server.wait() == -9
    one.power_on()
    assert not one.path("/tmp/own").exists()
