"""A moved home is whole, wherever it goes, and its source is as it was."""

import os
import shutil
import stat

import pytest

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from trocar import InputError, RunError
from trocar.storage import transfer
from trocar.storage.disk import size_of
from trocar.storage.home import Home
from trocar_trainables.storage.folder import Folder


@pytest.fixture(scope="module")
def filled(new_lab):
    lab = new_lab()
    sweep = Mirrored(lab.home, 0.5)
    sweep.add(0.7, size=transfer.SMALL + 1)
    sweep.sync()
    sweep.promote(constant_model(lab.folder, "a"))
    (output := lab.home / "sweeps/toy/trials/0000/output").mkdir()
    (secret := lab.folder / "secret").write_text("not the home's")
    for name in ("uv.lock", "a 100% é#?.txt", "odd\nname"):
        (output / name).write_text(name)
    for name, target in {"out": secret, "up": lab.folder, "in": "uv.lock"}.items():
        (output / name).symlink_to(target)
    for name in ("notes.txt", "cache/stage", "trained-videos/x.json", "trainings/t-1/result.json"):
        sweep.home.objects.write(name, b"[]")
    return lab.home


def weights(home):
    return [key for key in Home.at(home).objects.files() if key.endswith("/weights")]


def assert_whole(home):
    sweep = Mirrored(home)
    sweep.assert_whole()
    assert (sweep.answer(), sweep.is_behind) == ("a", False)
    assert sweep.record.checkpoints(sweep.folder, sweep.record.trials[1]).at(1)
    assert sweep.artifacts(1).read("checkpoint/pictures/1.png") == b"a patient's frame"
    assert sweep.home.objects.read("trained-videos/x.json") == b"[]"
    assert sweep.home.objects.read("trainings/t-1/result.json") == b"[]"
    assert not {"notes.txt", "cache/stage"} & sweep.home.objects.files().keys()
    output = sweep.folder.trial(0).below("output")
    assert output.files().keys() - {"odd\nname"} == {"uv.lock", "in", "a 100% é#?.txt"}
    assert output.read("a 100% é#?.txt").decode() == "a 100% é#?.txt"
    return sweep


def test_from_a_disk_through_two_buckets_and_back(filled, s3, tmp_path, monkeypatch):
    first, second, before = s3.new_url(), s3.new_url(), Folder(filled).files()
    output = "sweeps/toy/trials/0000/output"
    left_out = [ascii(f"{output}/odd\nname"), "notes.txt", f"{output}/out", f"{output}/up"]
    assert trocar.move(filled, first) == left_out
    assert Folder(filled).files() == before
    assert len(weights(first)) == 2
    for source, destination in ((first, second), (second, tmp_path / "back")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / source[-8:]))
        assert trocar.move(source, destination) == []
        Home.at(source).objects.delete("")
        sweep = assert_whole(destination)
    assert stat.S_IMODE(sweep.root.stat().st_mode) == 0o700
    sweep.add(0.9)
    assert sweep.sync() == []
    sweep.assert_whole()


def test_on_a_disk_links_stay_links_and_a_group_keeps_its_rights(filled, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o2770)
    umask = os.umask(0o077)
    try:
        trocar.move(filled, shared)
    finally:
        os.umask(umask)
    assert all(path.stat().st_mode & 0o060 == 0o060 for path in shared.rglob("*"))
    assert len(weights(shared)) == 4
    assert size_of(shared / "sweeps", shared / "artifacts") < 1.1 * transfer.SMALL
    assert assert_whole(shared).artifacts(0).folder.is_relative_to(shared)


def test_an_interrupted_copy_is_no_home_until_it_is_finished(filled, s3, tmp_path):
    trocar.move(filled, source := tmp_path / "source")
    url, sent = s3.new_url(), []

    def meddle(method, path):
        if path.endswith("x.json") and method == "PUT":
            (source / "trainings/t-1/result.json").write_text("[] ")

    s3.relay.fault = meddle
    with pytest.raises(RunError, match="changed while it was copied"):
        trocar.move(source, url)
    for command in (trocar.status, trocar.rollback, lambda _, home: trocar.list(home=home)):
        with pytest.raises(InputError, match="only partly copied"):
            command("toy", home=url)
    with pytest.raises(InputError, match="only partly copied"):
        trocar.move(url, tmp_path / "further")
    with pytest.raises(InputError, match="holds part of a copy of"):
        trocar.move(filled, url)

    (source / "trainings/t-1/result.json").write_text("[]")
    Home.at(url).objects.delete("sweeps/toy/mlflow.json")
    s3.relay.fault = lambda method, path: sent.append(path) if method == "PUT" else None
    trocar.move(source, url)
    shutil.rmtree(source)
    files = {path.rsplit("/")[-1] for path in sent if "/mlflow/" not in path}
    assert files == {"unfinished-move.json", "result.json", "mlflow.json"}
    assert_whole(url)


def test_what_is_refused_changes_nothing(filled, lab, tmp_path):
    new = tmp_path / "new"
    for source, destination, message in [
        (tmp_path / "absent", new, "no home at"),
        (filled, lab.home, "holds a home already"),
        (filled, filled / "sweeps/inner", "overlap"),
        (filled, "", "give both"),
        (filled, "ftp://host/x", "a folder or a bucket"),
    ]:
        with pytest.raises(InputError, match=message):
            trocar.move(source, destination)
    with Home.at(filled).sweep("toy").driving(), pytest.raises(InputError, match="is running"):
        trocar.move(filled, new)
    assert (list(tmp_path.iterdir()), os.listdir(lab.home)) == ([], ["mlflow.db"])  # noqa: PTH208
