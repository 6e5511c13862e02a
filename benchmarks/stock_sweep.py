"""The soak's baseline: the toy pipeline on Tune, Optuna and MLflow, wired as their docs describe.

It checkpoints each epoch, retries lost trials without limit, and restores itself when run again.
"""

import sys
import tempfile
from pathlib import Path

import ray
import yaml
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from tests.programs import REPOSITORY
from tests.toy import Toy, ToyParams
from trocar_trainables import Context


def main(space: dict, home: Path) -> None:
    epochs = space["budget"]["epochs"]

    def train(config: dict) -> None:
        params = ToyParams(x=config["x"], sleep=space["params"]["sleep"])
        toy = Toy(params, Context(space["data"], "cpu", 0, epochs, home))
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as directory:
                toy.load(Path(directory))
        while toy.epoch < epochs:
            score = toy.step()["val/score"]
            with tempfile.TemporaryDirectory() as directory:
                toy.save(Path(directory))
                metrics = {"val/score": score, "training_iteration": toy.epoch}
                tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(directory))

    ray.init(runtime_env={"env_vars": {"PYTHONPATH": str(REPOSITORY)}})
    if tune.Tuner.can_restore(str(home / "stock")):
        tuner = tune.Tuner.restore(str(home / "stock"), train, resume_errored=True)
    else:
        tuner = tune.Tuner(
            train,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(
                metric="val/score",
                mode="max",
                search_alg=OptunaSearch(seed=0),
                scheduler=ASHAScheduler(max_t=epochs, grace_period=1, reduction_factor=3),
                num_samples=space["budget"]["trials"],
                max_concurrent_trials=4,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="stock",
                storage_path=str(home),
                failure_config=tune.FailureConfig(max_failures=-1),
                callbacks=[
                    MLflowLoggerCallback(f"sqlite:///{home}/mlflow.db", experiment_name="toy")
                ],
                verbose=0,
            ),
        )
    tuner.fit()


if __name__ == "__main__":
    main(yaml.safe_load(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
