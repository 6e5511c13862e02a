"""The home's own MLflow, after a move or an upgrade."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.internals import known_schemas


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def sql(database, query):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(query).fetchall()


@pytest.mark.parametrize("first_release", [False, True])
def test_a_copied_or_moved_home_stands_alone(lab, tmp_path, first_release):
    original = Mirrored(lab.home.rename(lab.folder / "my hôme? 100%41 #1"), 0.1, 0.2)
    original.sync()
    model = constant_model(tmp_path, "a")
    elsewhere = (tmp_path / "mine/artifacts").as_uri()
    tags = {"mlflow.experimentKind": "custom_model_development"}
    mine = original.client.create_experiment("mine", elsewhere, tags)
    original.client.create_run(mine)
    original.client.list_artifacts(original.run_id(0))
    if first_release:
        original.promote_as_first_release(model, "champion")
        sync_state = json.loads(original.folder.notes.local("mlflow.json").read_text())
        del sync_state["is_own"]
        original.folder.notes.local("mlflow.json").write_text(json.dumps(sync_state))
    else:
        original.promote(model)
    before = contents(original.root)

    copy = Mirrored(shutil.copytree(original.root, lab.folder / "a côpy %20"))
    assert not copy.is_behind
    copy.train(0, 0.3)
    copy.sync()
    copy.client.log_text(copy.run_id(0), "a note", "note.txt")
    copy.promote(constant_model(tmp_path, "b"))
    copy.assert_whole()
    weights = "checkpoint/state/weights"
    assert (copy.artifacts(1).folder / weights).stat().st_nlink == 2
    assert contents(original.root) == before

    shutil.rmtree(original.root)
    moved = Mirrored(copy.root.rename(lab.folder / "moved"))
    assert moved.sync() == []
    moved.assert_whole()
    assert mirrored_checkpoints(moved.home, moved.record) == {0: 2, 1: 1}
    assert moved.client.get_experiment(mine).artifact_location == elsewhere
    moved.delete()
    assert (moved.answer("models:/tool/1"), moved.answer()) == ("a", "b")
    assert not original.root.exists()
    assert not copy.root.exists()


@pytest.mark.parametrize("migrations_back", [1, 12])
def test_an_older_database_is_kept_and_migrated(lab, capsys, migrations_back):
    """MLflow alone refuses the first, and migrates the second, which lacks tables, in place."""
    sweep = Mirrored(lab.home, 0.1)
    sweep.sync()
    run, older = sweep.run_id(0), known_schemas()[migrations_back]
    command.downgrade(_get_alembic_config(sweep.server.uri), older)
    capsys.readouterr()

    sweep.sync()
    sweep.assert_whole()
    (backup,) = lab.home.glob("mlflow-before-*.db")
    said = capsys.readouterr().err
    assert said.count("Migrated") == 1
    assert backup.name in said
    assert sweep.run_id(0) == run
    assert sql(backup, "SELECT * FROM alembic_version") == [(older,)]
    assert (run,) in sql(backup, "SELECT run_uuid FROM runs")
    assert sql(sweep.home.database, "SELECT * FROM alembic_version") == [(known_schemas()[0],)]


def test_a_newer_database_is_refused_and_left_alone(lab):
    database = lab.home / "mlflow.db"
    sql(database, "UPDATE alembic_version SET version_num = 'of the future'")
    before = database.read_bytes()
    with pytest.raises(trocar.InputError, match=r"newer MLflow.*Upgrade MLflow"):
        trocar.rollback("tool", home=lab.home)
    assert database.read_bytes() == before
