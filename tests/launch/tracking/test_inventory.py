"""What is read directly from the home's database is what MLflow would answer."""

import pytest

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from trocar.storage.generations import connect
from trocar.tracking import internals, inventory


@pytest.fixture
def sweep(lab):
    sweep = Mirrored(lab.home, 0.5, 0.7)
    sweep.sync()
    return sweep


def test_the_registry_reads_the_same_either_way(lab, sweep):
    for name in "abc":
        sweep.promote(constant_model(lab.folder, name))
    sweep.client.delete_model_version("tool", "2")
    read, asked = inventory._read_registry(sweep.server), inventory._ask_registry(sweep.server)
    assert sorted(read.versions, key=repr) == sorted(asked.versions, key=repr)
    assert [version.number for version in read.versions] == [1, 3]
    assert read.champion("tool") == asked.champion("tool") is not None
    assert inventory.own_champion(sweep.home, "tool") == asked.files(asked.champion("tool")).folder
    assert inventory.own_champion(sweep.home, "models:/tool/1") is None


def test_only_the_newest_schema_is_read_directly(sweep):
    with connect(sweep.home.database) as database:
        for schema in [*internals.known_schemas(), "unknown"]:
            database.execute("UPDATE alembic_version SET version_num = ?", [schema])
            assert internals.has_newest_schema(database) == (schema == internals.known_schemas()[0])


def test_a_report_is_interim_until_the_end_and_restores_a_deleted_run(sweep):
    def attached():
        return {each.path for each in sweep.client.list_artifacts(parent)}

    parent = sweep.run(0).data.tags["mlflow.parentRunId"]
    assert "As it was on 2" in trocar.report("toy", home=sweep.root).read_text()
    assert attached() == {"interim-report", "space.yaml"}
    sweep.record.update(finished=True)
    sweep.sync()
    sweep.client.delete_run(sweep.run_id(1))
    trocar.report("toy", home=sweep.root)
    assert attached() == {"report", "space.yaml"}
    assert sweep.run(1).info.lifecycle_stage == "active"
