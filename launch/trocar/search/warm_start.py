"""Earlier sweeps, put in the terms of a new space."""

from dataclasses import replace

from trocar.search.halving import Halving, rungs
from trocar.search.observations import Observations
from trocar.search.scores import Scores
from trocar.store.record import Record
from trocar_spaces.points import locate
from trocar_spaces.tree import Node, dimensions


def translate(earlier: Record, tree: Node) -> Observations:
    """The trials of `earlier`, each with those of its values that `tree` holds.

    They are judged by the earlier sweep's own objectives. A trial that failed counts with the
    scores that it had reached, as the cause may not recur in the new sweep.
    """
    theirs = [node for node, _ in dimensions(earlier.space.tree)]
    same = {node.name for node, _ in dimensions(tree) if node in theirs}
    choices = [
        locate(tree, trial.params) | {name: trial.choices[name] for name in same & {*trial.choices}}
        for trial in earlier.searched
    ]
    scores = Scores(earlier, rungs(earlier.space))
    useful = Halving(earlier.space, scores).useful_rungs()
    return replace(
        scores.observations(useful, scores.failed & (scores.epochs == 0)), choices=choices
    )
