"""Faults that need a driver in a process of its own."""

import os
import re
import shutil
import signal
import sys

import psutil
import pytest

from tests.harness import fill, small_disk
from tests.programs import (
    REPOSITORY,
    free_ports,
    is_alive,
    namespaces,
    program,
    serving,
    succeed,
    wait_until,
)

SLOW_EPOCHS = {"x": {"uniform": [0, 1]}, "sleep": 0.3}


def start_training(lab, epochs=2, *overrides, **options):
    begun = len(lab.trained())
    driver = lab.start("sweep", lab.file, *overrides, **options)

    def is_training():
        assert driver.poll() is None, driver.output.read_text()
        return len(lab.trained()) >= begun + epochs

    wait_until(is_training)
    return driver


def durable_epochs(lab):
    """As keys of `Lab.repeats`."""
    return {
        (trial.params["x"], "rising", epoch)
        for trial in lab.record().trials
        for folder in (lab.home / f"sweeps/toy/trials/{trial.number:04d}").glob("epoch-*")
        for epoch in range(1, int(folder.name.split("-")[1]) + 1)
    }


def test_a_sweep_survives_every_way_of_stopping_its_driver(lab):
    lab.define(trials=12, epochs=9, params=SLOW_EPOCHS)
    marks = []
    for number, send in (
        (signal.SIGKILL, os.kill),
        (signal.SIGINT, os.killpg),
        (signal.SIGTERM, os.kill),
    ):
        driver = start_training(lab, 4)
        family = psutil.Process(driver.pid).children(recursive=True)
        send(driver.pid, number)
        assert driver.wait(120) == (-9 if number == signal.SIGKILL else 128 + number)
        assert "Traceback" not in driver.output.read_text()
        wait_until(lambda family=family: not any(map(is_alive, family)), 60)
        assert "running" not in {trial["state"] for trial in lab.status()["trials"]}
        if number != signal.SIGKILL:
            lab.assert_mirrored()
        marks.append((len(lab.trained()), durable_epochs(lab), lab.record().trials))

    log = (lab.home / "sweeps/toy/driver.log").read_text()
    assert all(f"Interrupted: Stopped by {name}" in log for name in ("SIGINT", "SIGTERM"))

    lab.run("sweep", lab.file)
    final = lab.record().trials
    assert len(final) == 12
    for begun, durable, trials in marks:
        later = {(line["x"], line["shape"], line["epoch"]) for line in lab.trained()[begun:]}
        assert not later & durable
        for then, now in zip(trials, final, strict=False):
            assert now.params == then.params
            assert now.epochs >= then.target
    lab.assert_mirrored()


def test_a_kill_during_the_folds_loses_nothing(lab):
    lab.define(trials=1, epochs=4, params=SLOW_EPOCHS, confirm={"folds": 3})
    driver = start_training(lab, 4 + 6)
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    wait_until(lambda: not any(map(is_alive, family)), 60)
    record, begun = lab.record(), len(lab.trained())
    durable = {(str(record.trials[n].fold), epoch) for n, epoch in lab.checkpoints() if n}
    assert durable

    assert "over 3 folds" in lab.run("sweep", lab.file)
    assert not durable & {(str(line["fold"]), line["epoch"]) for line in lab.trained()[begun:]}
    (finalist,) = lab.status()["finalists"]
    assert [fold["videos"] for fold in finalist["folds"]] == [["a", "d"], ["b", "e"], ["c"]]
    assert [trial.epochs for trial in lab.record().trials] == [4] * 4
    lab.assert_mirrored()


def test_a_killed_worker_a_second_driver_and_a_second_sweep(lab):
    lab.define(trials=2, epochs=5, search={"early_stopping": False})
    (lab.faults / "holds").touch()
    shutil.rmtree(lab.home)
    other = lab.start("sweep", lab.file, "name=other", "data={}", "budget.epochs=2")
    driver = start_training(lab, 6)

    assert f"already running, in process {driver.pid}" in lab.run("sweep", lab.file, code=2)
    assert "running" in {trial["state"] for trial in lab.status()["trials"]}
    durable, begun = durable_epochs(lab), len(lab.trained())
    os.kill(lab.trained()[-1]["worker"], signal.SIGKILL)
    (lab.faults / "holds").unlink()

    assert (driver.wait(300), other.wait(300)) == (0, 0)
    assert "lost its worker" in driver.output.read_text()
    assert [trial["epochs"] for trial in lab.status()["trials"]] == [5, 5]
    assert not durable & {(line["x"], "rising", line["epoch"]) for line in lab.trained()[begun:]}
    lab.assert_mirrored()
    lab.assert_mirrored("other")


@pytest.mark.slow
def test_training_goes_on_while_mlflow_is_down(lab, monkeypatch):
    lab.define(trials=12)
    (port,) = free_ports(1)
    address = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:hunter2@127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    server = [
        *("mlflow", "server", f"--port={port}", "--workers=1"),
        f"--backend-store-uri=sqlite:///{lab.home}/mlflow.db",
        f"--artifacts-destination={lab.folder}/store",
    ]
    assert "nothing listens there" in lab.run("sweep", lab.file, code=2)
    assert not lab.trained()

    (lab.faults / "holds").touch()
    with serving(server, f"{address}/health", lab.folder / "server.log", dict(os.environ)):
        driver = start_training(lab)
    (lab.faults / "holds").unlink()
    assert driver.wait(300) == 0
    assert "MLflow is behind" in driver.output.read_text()
    assert "Resuming" in lab.run("sweep", lab.file, "budget.trials=13")

    with serving(server, f"{address}/health", lab.folder / "server.log", dict(os.environ)):
        assert "trocar sync toy" in lab.run("status", "toy")
        lab.run("sync", "toy")
        lab.assert_mirrored()
    written = [
        *lab.folder.glob("output-*"),
        *(path for path in (lab.home / "sweeps").rglob("*") if path.is_file()),
        lab.home / "mlflow.db",
    ]
    assert not [path for path in written if b"hunter2" in path.read_bytes()]


def test_a_full_disk_loses_nothing(lab):
    database = (lab.home / "mlflow.db").read_bytes()
    with small_disk(lab.home, len(database) + 3_000_000) as resize:
        (lab.home / "mlflow.db").write_bytes(database)
        lab.define(trials=8, params={"x": {"uniform": [0, 1]}, "ballast": 700_000})
        output = lab.run("sweep", lab.file, code=1)
        (complaint,) = (line for line in output.splitlines()[1:] if " epoch " not in line)
        assert f"The disk that holds {lab.home} is full" in complaint
        durable, begun = durable_epochs(lab), len(lab.trained())
        assert durable

        resize("100m")
        lab.run("sweep", lab.file)
        assert {trial["state"] for trial in lab.status()["trials"]} <= {"completed", "stopped"}
        assert not durable & {
            (line["x"], "rising", line["epoch"]) for line in lab.trained()[begun:]
        }
        lab.assert_mirrored()


def test_a_full_scratch_disk_is_named_before_ray_starts(lab):
    scratch = lab.folder / "scratch"
    with small_disk(scratch, "100k"):
        fill(scratch)
        (line,) = lab.run("sweep", lab.file, code=1, env={"RAY_TMPDIR": str(scratch)}).splitlines()
    assert f"The disk that holds {scratch} is full" in line


def test_a_local_sweep_keeps_to_loopback_by_itself(lab, monkeypatch, request):
    program("strace")
    if {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"}:
        # If this test fails, Ray and MLflow try to reach outside. So it runs where they cannot.
        namespaces("--net", "--pid", "--fork", "--mount-proc")
        again = [sys.executable, "-m", "pytest", request.node.nodeid]
        assert "1 passed" in succeed(REPOSITORY / ".ci/offline", *again, cwd=REPOSITORY)
        return
    for name in list(os.environ):
        # MLflow also stays quiet when it sees that it is in a test or in CI.
        if name.startswith(("RAY_", "MLFLOW_", "PYTEST_")) or name in ("DO_NOT_TRACK", "CI"):
            monkeypatch.delenv(name)
    user_home, trace = lab.folder / "user", lab.folder / "trace.txt"
    user_home.mkdir()
    monkeypatch.setenv("HOME", str(user_home))
    lab.define(trials=1)
    (lab.faults / "holds").touch()

    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-o", trace]
    driver = start_training(lab, prefix=strace)
    family = psutil.Process(driver.pid).children(recursive=True)
    listening = {
        connection.laddr.ip
        for process in filter(is_alive, family)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    (lab.faults / "holds").unlink()
    assert driver.wait(300) == 0

    loopback = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert listening
    assert listening <= loopback
    contacted = re.findall(r'port=htons\((\d+)\).*?"([\d.:a-f]+)"', trace.read_text())
    assert contacted
    assert {(port, ip) for port, ip in contacted if ip not in loopback or port == "53"} == set()
    assert {line["home"] for line in lab.trained()} == {str(user_home)}
    assert not list(user_home.iterdir())
    noise = [line for line in driver.output.read_text().splitlines() if "ray" in line.lower()]
    assert not noise
