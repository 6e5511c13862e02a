"""From the regrets of trocar and its peers, to the benchmark's table and picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.search import race
from benchmarks.search.replay import REPORTED
from trocar.search.scores import Floats

BUDGETS = np.arange(1, 321) / 4
"""At which trocar's regret is noted."""
_RESAMPLES = 500
_COLOURS = {
    "promote": "#555555",
    "corners": "#BBBBBB",
    "tpe": "#D55E00",
    "gp": "#009E73",
    "cqr": "#CC79A7",
    "bohb": "#E69F00",
}


class Match(NamedTuple):
    """trocar and one peer at one budget, in the runs that both have."""

    budget: int
    peer: str
    ours: Floats
    """[runs, BUDGETS]"""
    theirs: Floats

    @property
    def gaps(self) -> Floats:
        """For each run, how much lower trocar's regret is."""
        return np.asarray(self.theirs - self.ours[:, BUDGETS.searchsorted(self.budget)])

    def speedup(self, runs: Floats | slice = slice(None)) -> float:
        """The budget, over the least from which trocar stays as good as the peer ends; or 0."""
        worst_to_come = np.maximum.accumulate(self.ours[runs].mean(axis=0).round(4)[::-1])[::-1]
        reached = np.flatnonzero(worst_to_come <= self.theirs[runs].mean().round(4))
        return float(self.budget / BUDGETS[reached[0]]) if len(reached) else 0

    def row(self) -> list[str]:
        count = len(self.theirs)
        draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
        speedups = [self.speedup(), *np.percentile([*map(self.speedup, draws)], [5, 95])]
        margin = 1.645 * self.gaps.std(ddof=1) / np.sqrt(count)
        return [
            f"{self.peer} ({count})",
            f"{self.theirs.mean():.3f}",
            f"{self.theirs.mean() - self.gaps.mean():.3f} ± {margin:.3f}",
            "{} ({} to {})".format(*(f"{x:.1f}×" if x else "never" for x in speedups)),
        ]


def against_best(ours: Floats, peers: Mapping[str, Floats]) -> list[Match]:
    """At each reported budget, the closest match among the peers that no other is ahead of."""
    matches = []
    for budget in (each for each in REPORTED if each <= BUDGETS[ours.shape[1] - 1]):
        regrets = race.regrets(peers, budget)
        contenders = [
            Match(budget, name, ours[: len(runs)], runs[: len(ours)])
            for name, runs in regrets.items()
            if len(runs) and not race.is_behind(runs, regrets)
        ]
        matches.append(min(contenders, key=lambda match: (match.speedup(), match.gaps.mean())))
    return matches


def table(families: Mapping[str, list[Match]]) -> str:
    """In Markdown. Intervals hold 90%, and that of trocar's regret is of its gap to the peer."""
    lines = [["Family", "Trainings", "Best peer (runs)", "Its regret", "trocar's", "Speed-up"]]
    lines.append(["---"] * len(lines[0]))
    lines += [[name, str(m.budget), *m.row()] for name, found in families.items() for m in found]
    for matches in zip(*families.values(), strict=True):
        mean = np.prod([match.speedup() for match in matches]) ** (1 / len(matches))
        lines.append(["Geometric mean", str(matches[0].budget), "", "", "", f"{mean:.1f}×"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(families: Mapping[str, Floats], path: Path) -> None:
    """trocar, and each kind of peer at the grace period with which it has the most runs."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), dpi=110, layout="constrained")
    for place, (family, ours) in enumerate(families.items(), 1):
        axes, peers = figure.add_subplot(2, 3, place), race.stored(family)
        whole = {name: runs[~np.isnan(runs[:, -1]), 1:] for name, runs in peers.items()}
        for kind, colour in _COLOURS.items():
            graces = (runs for name, runs in whole.items() if name.startswith(kind))
            runs = max(graces, key=lambda runs: (len(runs), -runs[:, -1].sum()))
            axes.plot(race.BUDGETS, runs.mean(axis=0), color=colour, label=kind, linewidth=1)
        axes.plot(BUDGETS[: ours.shape[1]], ours.mean(axis=0), color="#0072B2", label="trocar")
        axes.set(title=family, xscale="log", xlim=(5, 80), ylim=(0, 2 * ours[:, 39].mean()))
        axes.set_xticks([5, *REPORTED], map(str, [5, *REPORTED]))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Compute, in full trainings")
    figure.supylabel("Regret (lower is better)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path)
