import json
import sys

import pytest

from tests.programs import REPOSITORY, namespaces, succeed
from tests.trainables.reports.tiny import DATA, arguments, built, saved, tiny, write_precomputed
from trocar_trainables.reports.pipeline import Reports


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def test_every_writer_reports_a_full_disk(tmp_path):
    module = "tests.trainables.reports.full_disk"
    script = f'mount -t tmpfs -o size=16m tmpfs "$1" && exec "$0" -m {module} "$1"'
    command = [*namespaces("--mount"), "sh", "-c", script, sys.executable, tmp_path]
    errors = json.loads(succeed(*command, cwd=REPOSITORY).splitlines()[-1])
    writers = ("checkpoint", "export", "pictures", "captioner", "features", "extractor", "crops")
    assert errors == dict.fromkeys(writers, "ENOSPC") | {"after making room": True}


@pytest.mark.parametrize(
    ("precomputed", "objective"),
    [(False, "val/target/cider"), (False, "val/source/cider"), (True, "val/target/cider")],
)
def test_the_estimate_is_near_what_a_trial_writes(precomputed, objective, tmp_path):
    data = write_precomputed(tmp_path / "data") if precomputed else DATA
    captioner = {"width": 96, "adversary": "dann", "epochs": 1}
    settings = {"data": data, "objective": objective, "captioner": captioner}
    estimate = Reports.disk_use(*arguments(tmp_path, **settings))
    kinds = ("crops", "extractor", "features", "captioner")
    assert not any(built(tmp_path, kind) for kind in kinds)
    trial = tiny(tmp_path, **settings)
    trial.step()
    checkpoint = saved(trial, tmp_path / "state")
    assert estimate.checkpoint == pytest.approx(size(checkpoint), rel=0.05)
    assert all(path.stat().st_nlink == 2 for path in checkpoint.glob("extractor/*"))
    written = {kind: size(folder) for kind in kinds for folder in built(tmp_path, kind)}
    estimated = {key.split()[0]: value for key, value in estimate.cache.items()}
    assert estimated == pytest.approx(written, rel=0.05, abs=2000)


def test_configurations_that_share_a_stage_give_it_one_key(cache):
    def keys(**changes):
        return set(Reports.disk_use(*arguments(cache, **changes)).cache)

    def unshared(**changes):
        return {key.split()[0] for key in keys(**changes) - keys()}

    assert not unshared(adaptation={"learning_rate": 0.1})
    assert unshared(captioner={"epochs": 9}) == {"captioner"}
    assert unshared(extractor={"epochs": 9}) == {"extractor", "features", "captioner"}
    assert unshared(seed=1) == {"extractor", "features", "captioner"}
