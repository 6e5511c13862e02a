"""How often the report's "What matters most" names a parameter, in seeded simulated sweeps.

The real planner runs each sweep, with its sampler and its halving, on made-up scores. A trial's
score is its planted effects plus noise, on top of a learning curve that all trials share. The
noise is the trial's own (80% of the variance) and each epoch's (20%). Sizes of effects are in
standard deviations of that noise.
"""

import argparse
import json
import math
import random
from collections.abc import Callable, Iterator

import numpy as np
import optuna

from trocar.reporting.effects import Finding, analyses
from trocar.search.planner import Planner
from trocar.search.proposals import Proposer
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_spaces.loading import shipped_spaces
from trocar_spaces.syntax import parse_yaml
from trocar_spaces.tree import Choices, Range, dimensions
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.training.seeds import derive_seed

NOISES: dict[str, Callable[[np.random.Generator], float]] = {
    "normal": lambda rng: rng.normal(),
    "heavy-tailed": lambda rng: rng.standard_t(3) / math.sqrt(3),
    "skewed": lambda rng: 1 - rng.exponential(),
}
SHAPES: dict[str, Callable[[float], float]] = {
    # Of the distance from the optimum, where the range spans 1. Each falls by 1 in half the range.
    "parabola": lambda away: -4 * away**2,
    "bump": lambda away: math.exp(-((away / 0.15) ** 2) / 2),
}
PLANTED, SECOND = "learning_rate", "head"


class _Proposer(Proposer):
    def _is_valid(self, choices: Choices) -> bool:
        """Nothing is trained, and validating would take most of the time."""
        return True


def variant(space: Space, sampler: str, trials: int | None, seed: int) -> Space:
    search = space.search.model_copy(update={"sampler": sampler, "seed": seed})
    budget = space.budget.model_copy(update={"trials": trials or space.budget.trials})
    return Space(**dict(space) | {"search": search, "budget": budget, "confirm": None})


def simulate(space: Space, effect: Callable[[Choices], float], noise: str) -> Record:
    """A whole sweep on one worker."""
    rng = np.random.default_rng(space.search.seed)
    record = Record.create(optuna.storages.InMemoryStorage(), space)
    planner, luck = Planner(record, proposer=_Proposer(record)), {}
    while trial := planner.next_leg(()):
        own = luck.setdefault(trial.number, effect(trial.choices) + 0.8**0.5 * NOISES[noise](rng))
        for epoch in range(trial.epochs + 1, trial.target + 1):
            score = own + 0.2**0.5 * NOISES[noise](rng) + 3 * epoch
            metrics = dict.fromkeys(record.goal.metrics, record.goal.sign * score)
            # Not through the record's storage, which is slow and not read here.
            trial.history.append(Epoch(metrics, 1, 0))
            trial.clock.append(0)
        record.changed.append(trial.number)
    return record


def findings(record: Record) -> list[Finding]:
    return [finding for analysis in analyses(record) for finding in analysis.findings]


def _variants(name: str, sampler: str, trials: int | None, runs: int, seed: int) -> Iterator[Space]:
    # Not by `load_space`, which asks where the data lies.
    space = Space(**parse_yaml(shipped_spaces()[name].read_bytes(), name))
    for run in range(runs):
        yield variant(space, sampler, trials, derive_seed(seed, name, sampler, trials, run) % 2**31)


def false_findings(name: str, sampler: str, trials: int | None, runs: int, seed: int) -> float:
    """The share of sweeps on pure noise that name a parameter. The kinds of noise take turns."""
    spaces, noises = _variants(name, sampler, trials, runs, seed), list(NOISES)
    records = (simulate(s, lambda _: 0, noises[run % len(noises)]) for run, s in enumerate(spaces))
    return sum(bool(findings(record)) for record in records) / runs


def power(
    name: str, sampler: str, shape: str, size: float, second: float, runs: int, seed: int
) -> dict[str, float]:
    """For sweeps of 40 trials, with the learning rate's optimum in the middle fifth of its range.

    `second` is the advantage of the first head over the others.
    """
    counts = dict.fromkeys(["named", "best range holds the optimum", "another named"], 0)
    for run, space in enumerate(_variants(name, sampler, 40, runs, seed)):
        nodes = {node.name: node for node, _ in dimensions(space.tree)}
        node, centre = nodes[PLANTED], random.Random(space.search.seed + 1).uniform(0.4, 0.6)
        assert isinstance(node, Range)
        favoured = next(iter(nodes[SECOND].options))

        def effect(choices, node=node, centre=centre, favoured=favoured):
            planted = size * SHAPES[shape](node.centre(choices[PLANTED]) - centre)
            return planted + second * (choices[SECOND] == favoured)

        found = findings(simulate(space, effect, list(NOISES)[run % len(NOISES)]))
        spans = [span for finding in found if finding.name == PLANTED for span in finding.best]
        names = {finding.name for finding in found}
        counts["named"] += PLANTED in names
        counts["best range holds the optimum"] += any(a <= node.at(centre) <= b for a, b in spans)
        counts["another named"] += bool(names - {PLANTED, SECOND if second else PLANTED})
    return {what: count / runs for what, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["noise", "power"])
    parser.add_argument("--sampler", default="gp", choices=["gp", "tpe", "random"])
    parser.add_argument("--runs", type=int, default=300, help="sweeps for each line")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--spaces", nargs="+", help="for noise all, and for power cadis")
    parser.add_argument("--trials", type=int, help="for noise, instead of each space's own budget")
    parser.add_argument("--size", type=float, default=3, help="of the planted effect")
    given = parser.parse_args()
    sampler, runs, seed = given.sampler, given.runs, given.seed
    if given.part == "noise":
        for name in given.spaces or shipped_spaces():
            rate = false_findings(name, sampler, given.trials, runs, seed)
            print(json.dumps({"space": name, "named": rate}), flush=True)
        return
    for name in given.spaces or ["cadis"]:
        for shape, second in ((shape, second) for shape in SHAPES for second in (0, 2)):
            rates = power(name, sampler, shape, given.size, second, runs, seed)
            print(json.dumps({"space": name, "shape": shape, "second": second} | rates), flush=True)


if __name__ == "__main__":
    main()
