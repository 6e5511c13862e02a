"""How legs are handed to workers, on a real Ray."""

import time
from textwrap import dedent
from types import SimpleNamespace

import pytest
import ray
from ray import tune

from trocar.console.progress import Display

pytestmark = pytest.mark.usefixtures("shared_ray")


class EnoughError(Exception):
    pass


def shares(count):
    return {"cpus": ray.cluster_resources()["CPU"] / count, "gpus": 0}


def test_workers_that_start_slowly_get_their_part_of_short_legs(lab, monkeypatch):
    first = lab.folder / "first"

    def with_slow_start(trainable, resources, with_resources=tune.with_resources):
        class Slow(trainable):
            def __init__(self, **options):
                try:
                    first.mkdir()
                except FileExistsError:
                    time.sleep(4)
                super().__init__(**options)

        return with_resources(Slow, resources)

    def stop_once_all_have_trained(*_):
        if len({line["worker"] for line in lab.trained()}) == 3:
            raise EnoughError

    # By the executor's clock, all workers but the first take two minutes to start.
    clock = SimpleNamespace(monotonic=lambda: 30 * time.monotonic())
    monkeypatch.setattr("trocar.execution.ray.executor.time", clock)
    monkeypatch.setattr(tune, "with_resources", with_slow_start)
    monkeypatch.setattr(Display, "epoch", stop_once_all_have_trained)
    lab.define(300, 1, {"x": {"uniform": [0, 1]}, "sleep": 0.1}, resources=shares(3))
    with pytest.raises(EnoughError):
        lab.sweep()


def test_the_next_leg_trains_during_a_save_and_an_idle_worker_is_given_back(lab, monkeypatch):
    code = """
        import pathlib, time, toy

        def wait_until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.05)

        class Pipeline(toy.Toy):
            def save_later(self, directory):
                log, faults = (pathlib.Path(self.context.data[key]) for key in ("log", "faults"))

                def write():
                    wait_until(lambda: len(log.read_text().splitlines()) == 3)
                    wait_until(lambda: self.params.x < 3 or (faults / "given-back").exists())
                    self.save(directory)

                return write
    """

    def look_for_room(*_):
        if len(lab.trained()) == 3 and ray.available_resources().get("CPU"):
            (lab.faults / "given-back").touch()

    (lab.folder / "slow_saver.py").write_text(dedent(code))
    monkeypatch.setattr("trocar.execution.ray.executor._IDLE_SECONDS", 1)
    monkeypatch.setattr(Display, "refresh", look_for_room)
    params = {"x": {"grid": [1, 2, 3]}}
    lab.define(None, 1, params, pipeline="slow_saver:Pipeline", resources=shares(2))
    assert [trial["state"] for trial in lab.sweep()["trials"]] == ["completed"] * 3


def test_a_worker_that_cannot_reach_the_home_rests_while_another_takes_its_trial(lab):
    code = """
        import pathlib, psutil, toy
        from trocar_trainables.storage.objects import StoreError

        class Pipeline(toy.Toy):
            def step(self):
                worker = next(p for p in psutil.Process().parents() if p.name().startswith("ray::"))
                faults = pathlib.Path(self.context.data["faults"])
                with (faults / "workers").open("a") as workers:
                    print(worker.pid, file=workers)
                if (faults / "workers").read_text().split()[0] == str(worker.pid):
                    raise StoreError("no route")
                return super().step()
    """
    (lab.folder / "astray.py").write_text(dedent(code))
    lab.define(3, 1, pipeline="astray:Pipeline", resources=shares(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trocar.execution.ray.executor._REST_SECONDS", 600)
        assert [trial["state"] for trial in lab.sweep()["trials"]] == ["completed"] * 3
    first, *others = (lab.faults / "workers").read_text().split()
    assert first not in others
