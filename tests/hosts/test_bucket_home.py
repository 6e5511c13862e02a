"""Hosts that share a bucket and no folder, and hosts that lose a shared one."""

import json
import shutil

import pytest

from tests.harness import Lab
from tests.hosts.rig import RayCluster
from trocar_trainables.segmentation.data.formats.synthetic import draw_scenes

pytestmark = pytest.mark.slow


def test_the_demo_goes_from_data_in_a_bucket_to_a_model_that_a_laptop_uses(hosts, bucket, tmp_path):
    scenes = draw_scenes(tmp_path / "drawn")
    for file in (file for file in scenes.rglob("*") if file.is_file()):
        bucket.client.upload_file(file, bucket.name, f"scenes/{file.relative_to(scenes)}")
    frame = min(scenes.glob("images/*")).read_bytes()
    shutil.rmtree(tmp_path / "drawn")
    hosts.environment["TROCAR_HOME"] = f"{bucket.url}/home"
    head, *workers, laptop = (hosts.add() for _ in range(4))
    for host in (head, *workers, laptop):
        host.hide(tmp_path)
    cluster = RayCluster(head)
    for worker in workers:
        cluster.join(worker)

    words = ["demo", f"data={{root: {bucket.url}/scenes}}", "budget.trials=4", "budget.epochs=2"]
    output = head.succeed("trocar", "sweep", *words, env=cluster.variables)
    assert "2 at a time" in output
    assert "Version 1 is the champion" in head.succeed("trocar", "promote", "demo", "--name", "m")
    for worker in workers:
        assert list(worker.path("/tmp/cache/trocar").glob("*/lab/home/sweeps/demo/trials/*"))
    stages = [key for key in bucket.keys("home/cache/frames/") if ".claims/" not in key]
    assert len({key.split("/")[3] for key in stages}) == 2 * sum(".published" in k for k in stages)
    for host in (head, *workers):
        host.power_off()

    status = json.loads(laptop.succeed("trocar", "status", "demo", "--json"))
    assert (status["state"], status["mlflow_is_behind"]) == ("finished", False)
    laptop.succeed("trocar", "report", "demo", "--out", "/tmp/report")
    assert "data:image/" in laptop.path("/tmp/report/report.html").read_text()
    laptop.path("/tmp/frame.png").write_bytes(frame)
    laptop.succeed("trocar", "predict", "m", "/tmp/frame.png", "--out", "/tmp/predicted")
    assert list(laptop.path("/tmp/predicted").rglob("*.png"))


def test_a_worker_that_loses_the_home_loses_no_checkpoint(hosts, tmp_path):
    lab = Lab(tmp_path)
    lab.define(trials=2, epochs=4, search={"early_stopping": False})
    (lab.faults / "holds").touch()
    cluster = RayCluster(head := hosts.add(), cpus=1)
    cluster.join(worker := hosts.add())
    sweep = ["trocar", "sweep", lab.file, "--home", lab.home]
    with head.background(*sweep, env=cluster.variables) as driver:
        driver.until(lambda: driver.output.count("epoch 2/4") == 2)
        worker.hide(lab.home)
        # As a pipeline or a script may, which writes where it is told.
        for trial in lab.home.glob("sweeps/toy/trials/*"):
            worker.path(trial).mkdir(parents=True)
        (lab.faults / "holds").unlink()
        assert driver.wait() == 0, driver.output
    assert [trial["epochs"] for trial in lab.status()["trials"]] == [4, 4]
    assert lab.checkpoints() == {(0, 4), (1, 4)}
    assert "Its trials carry on elsewhere" in driver.output
    lab.assert_checkpoints_load()


def test_a_sweep_that_has_lost_its_last_worker_says_so_and_waits(hosts, tmp_path):
    lab = Lab(tmp_path)
    lab.define(trials=1, epochs=4)
    (lab.faults / "holds").touch()
    cluster = RayCluster(head := hosts.add())
    cluster.join(worker := hosts.add())
    sweep = ["trocar", "sweep", lab.file, "--home", lab.home]
    with head.background(*sweep, env=cluster.variables) as driver:
        driver.until(lambda: "epoch 2/4" in driver.output)
        worker.power_off()
        driver.until(lambda: "Waiting for one" in driver.output)
        (lab.faults / "holds").unlink()
        cluster.join(hosts.add())
        assert driver.wait() == 0, driver.output
    assert [trial["epochs"] for trial in lab.status()["trials"]] == [4]
