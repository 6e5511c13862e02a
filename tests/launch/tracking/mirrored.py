"""Sweeps with real checkpoints and chosen scores, and models, for tests of what MLflow holds."""

import json
import logging
from contextlib import contextmanager

import mlflow.pyfunc
from mlflow.cli import gc

import trocar
from tests.programs import REPOSITORY
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.models.registry import Registry
from trocar.tracking.server import Server
from trocar_spaces import load_space
from trocar_trainables.environment import environment
from trocar_trainables.runtime.checkpoints import Epoch


@contextmanager
def messages(listener):
    """Give the listener each message that the tracking layer logs meanwhile."""
    logger, handler = logging.getLogger("trocar.tracking"), logging.Handler()
    handler.emit = lambda record: listener(record.getMessage())
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class Mirrored:
    """A sweep of trials of up to three epochs, which are recorded without being trained."""

    def __init__(self, home, *scores, name="toy"):
        self.root, self.home, self.name = home, Home.at(home), name
        self.folder = self.home.sweep(name)
        self.folder.notes.local("trials").mkdir(parents=True, exist_ok=True)
        self.record = Record.open(self.folder.open_journal(), False) or self._start()
        for score in scores:
            self.add(score)

    @property
    def server(self):
        """From the environment as it is now, as a new command would have it."""
        return Server(self.home)

    def _start(self):
        file = self.folder.notes.local("space.yaml")
        space = {
            "name": self.name,
            "pipeline": "toy:Toy",
            "code": str(REPOSITORY / "tests"),
            "budget": {"trials": 100, "epochs": 3},
            "params": {"x": {"uniform": [0, 1]}},
        }
        file.write_text(json.dumps(space))
        record = Record.create(self.folder.open_journal(), load_space(file))
        record.running = False
        return record

    def add(self, score, **options):
        self.train(self.record.add_trial({"x": score}, 1).number, score, **options)

    def train(self, number, score, file="weights", size=100):
        trial = self.record.trials[number]
        epoch = Epoch({"val/score": score}, 10, 1e9 + trial.epochs)
        checkpoints = self.record.checkpoints(self.folder, trial)
        checkpoints.objects.local().mkdir(exist_ok=True)
        draft = checkpoints.draft([*trial.history, epoch])
        (draft.state / file).write_bytes(b"w" * size)
        draft.pictures.mkdir()
        (draft.pictures / f"{trial.epochs + 1}.png").write_bytes(b"a patient's frame")
        named = checkpoints.with_latest(checkpoints.commit(draft), draft.history)
        self.record.add_epoch(trial, trial.epochs + 1, epoch, 0)
        self.record.name_checkpoints(trial, named)
        checkpoints.remove({*checkpoints.named.values()} - {*named.values()})

    def checkpoint(self, number, epoch=1):
        return self.folder.trial(number).local(self.record.trials[number].checkpoints[epoch])

    def sync(self):
        told = []
        with messages(told.append):
            trocar.sync(self.name, home=self.root)
        return [line for line in told if not line.startswith("Bringing")]

    def delete(self):
        assert trocar.delete(self.name, home=self.root)

    @property
    def is_behind(self):
        return SyncState.read(self.folder).is_behind(self.folder)

    @property
    def client(self):
        return self.server.client()

    def run_id(self, number):
        return SyncState.read(self.folder).run_id(self.record.trials[number])

    def run(self, number):
        return self.client.get_run(self.run_id(number))

    def artifacts(self, number):
        return self.server.artifacts(self.run(number).info.artifact_uri)

    def files(self, number):
        sizes = self.artifacts(number).sizes("checkpoint")
        return {name.removeprefix("checkpoint/") for name in sizes}

    def assert_whole(self):
        """One live run for each trial, under one parent, with each step once and none running."""
        client = self.client
        parent = client.get_run(SyncState.read(self.folder).parent)
        query = f"tags.`trocar.sweep_id` = '{self.record.header.id}'"
        runs = {r.info.run_id: r for r in client.search_runs([parent.info.experiment_id], query)}
        assert len(runs) == len(self.record.trials) + 1
        assert not {run.info.status for run in runs.values()} & {"RUNNING", "SCHEDULED"}
        for trial in self.record.trials:
            run = runs[self.run_id(trial.number)]
            assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
            assert run.data.params["x"] == str(trial.params["x"])
            logged = client.get_metric_history(run.info.run_id, "val/score")
            assert sorted((point.step, point.value) for point in logged) == [
                (step, epoch.metrics["val/score"]) for step, epoch in enumerate(trial.history, 1)
            ]

    def delete_experiment(self):
        self.client.delete_experiment(self.run(0).info.experiment_id)

    def collect_garbage(self):
        with self.as_plain_mlflow():
            gc.main(["--backend-store-uri", self.server.uri], standalone_mode=False)

    def as_plain_mlflow(self):
        return environment({"MLFLOW_TRACKING_URI": self.server.uri})

    @contextmanager
    def registry(self):
        registry = Registry(self.home)
        with registry.changing():
            yield registry

    def promote(self, model, name="tool"):
        with self.registry() as registry:
            tags = {"trocar.sweep": self.name, "val/score": "0.5"}
            source = registry.upload(name, model, self.name, self.run_id(0), {"x": "0.5"})
            version = registry.add_version(name, source, tags, {"val/score": 0.5})
            registry.set_card(version, "The card")
            registry.replace_champion(version, registry.alias(name, "champion"))
        return version

    def promote_as_first_release(self, model, alias, name="tool", **tags):
        """It logged a model in its sweep's experiment."""
        client, run = self.client, self.run(0).info
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        tags = {"trocar.origin": model.name, "trocar.sweep": self.name} | {
            f"trocar.{key}": value for key, value in tags.items()
        }
        with self.as_plain_mlflow():
            model_id = client.create_logged_model(run.experiment_id, "model", run.run_id).model_id
            client.log_model_artifacts(model_id, str(model))
            client.finalize_logged_model(model_id, "READY")
            version = client.create_model_version(
                name, f"models:/{model_id}", run.run_id, tags, None, "The card", model_id=model_id
            )
        client.set_registered_model_alias(name, alias, version.version)
        return version

    def answer(self, uri="models:/tool@champion"):
        """What a model says, loaded by MLflow alone."""
        with self.as_plain_mlflow():
            return mlflow.pyfunc.load_model(uri, suppress_warnings=True).predict([0])


def constant_model(folder, answer):
    """A pyfunc model, in a folder named for the answer that it always gives."""
    code = folder / "constant.py"
    code.write_text(
        "import mlflow\n"
        "class Constant(mlflow.pyfunc.PythonModel):\n"
        f"    def predict(self, context, model_input: list[int]): return {answer!r}\n"
        "mlflow.models.set_model(Constant())\n"
    )
    mlflow.pyfunc.save_model(folder / answer, python_model=str(code), pip_requirements=[])
    return folder / answer
