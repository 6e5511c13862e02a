"""Everything that determines one training run."""

import functools
import logging
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trocar_trainables.adapters.script import Script, Workplace, as_pipeline
from trocar_trainables.errors import InputError
from trocar_trainables.paths import with_local_paths
from trocar_trainables.pipeline import Capabilities, Context, Fold, Pipeline, find_pipeline
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.stages import keyed_by
from trocar_trainables.storage.bucket import objects_at
from trocar_trainables.training.seeds import seed_everything
from trocar_trainables.user_code.imports import add_code, as_script

_visit = uuid.uuid4().hex


def begin_visit() -> None:
    """From now on, new recipes have each node compare its copy of the data with the bucket anew."""
    global _visit
    _visit = uuid.uuid4().hex


@dataclass(frozen=True)
class Recipe:
    pipeline: str
    params: dict[str, Any]
    data: dict[str, Any]
    seed: int
    epochs: int
    goal: Goal
    cache: Path | str
    """A bucket's URL stands for each machine's own copy."""
    code: list[str]
    metrics_version: int | None = field(default=None, repr=False)
    files: Mapping[str, str] | None = field(default=None, repr=False)
    """The hashes of the user's files when the sweep began, which key the user's cached stages."""
    fold: Fold | None = field(default=None, repr=False)
    script: Script | None = field(default=None, repr=False)
    """Set for a command or a function."""
    visit: str = field(default_factory=lambda: _visit, repr=False, compare=False)

    def pipeline_class(self) -> type[Pipeline]:
        add_code(self.code)
        return as_pipeline(self.script) if self.script else find_pipeline(self.pipeline)

    def context(self, device: str, heartbeat: Callable[[], None] = lambda: None) -> Context:
        model = Capabilities.of(self.pipeline_class()).Data
        data = with_local_paths(model, self.data, self.visit)
        if (cache := objects_at(self.cache)).is_remote:
            cache.local().mkdir(parents=True, exist_ok=True)
        return Context(
            data=model.model_validate(data) if model else data,
            device=device,
            seed=self.seed,
            epochs=self.epochs,
            cache=cache.local(),
            objectives=tuple(self.goal.directions),
            constraints=self.goal.limits,
            heartbeat=heartbeat,
            metrics_version=self.metrics_version,
            fold=self.fold,
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block in which the pipeline's own methods are called."""
        with as_script(self.pipeline), keyed_by(self.files):
            yield

    def build(
        self,
        device: str,
        heartbeat: Callable[[], None] = lambda: None,
        checkpoint: Path | None = None,
        place: Workplace | None = None,
    ) -> Pipeline:
        """Construct the pipeline and, given a checkpoint's `state` folder, load that.

        Only a script's takes a `place`.
        """
        pipeline_class = self.pipeline_class()
        seed_everything(self.seed, "build")
        context = replace(self.context(device, heartbeat), checkpoint=checkpoint)
        with self.running():
            given = with_local_paths(pipeline_class.Params, self.params, self.visit)
            params = pipeline_class.Params.model_validate(given)
            pipeline = pipeline_class(params, context, *filter(None, [place]))
            if checkpoint:
                pipeline.load(checkpoint)
        return pipeline


def best_device(gpus: float | None = None) -> str:
    """For work outside Ray, given a space's `resources.gpus`: a GPU if it is allowed and works.

    A pipeline that has not imported PyTorch has no use for CUDA.
    """
    torch = sys.modules.get("torch")
    return "cuda" if gpus != 0 and torch and torch.cuda.is_available() and _gpu_works() else "cpu"


@functools.cache
def _gpu_works() -> bool:
    from trocar_trainables.runtime.gpu_probe import probe_gpu

    try:
        probe_gpu()
    except InputError as error:
        logging.getLogger("trocar").warning(f"Using the CPU, as the GPU cannot be used: {error}")
        return False
    return True
