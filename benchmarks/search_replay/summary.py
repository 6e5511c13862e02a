"""From regrets, as [tasks, seeds, epochs], to the benchmark's figures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from trocar.search.scores import Floats

_RESAMPLES = 500

Average = Callable[..., Floats]


def curve(regrets: Floats, average: Average = np.median) -> Floats:
    """The average over seeds, then the mean over tasks."""
    found: Floats = average(regrets, axis=1).mean(axis=0)
    return found


def speedup(found: Floats, baseline: Floats) -> float:
    """The budget over the epochs that one curve needs to reach another's end; 0 if it does not."""
    reached = np.flatnonzero(found <= baseline[-1])
    return len(found) / (int(reached[0]) + 1) if len(reached) else 0.0


def resampled(regrets: Floats, seed: int, average: Average) -> Floats:
    """Bootstrap curves, [resamples, epochs]: each task's seeds are drawn with replacement."""
    tasks, seeds, _ = regrets.shape
    draws = np.random.default_rng(seed).integers(seeds, size=(_RESAMPLES, tasks, seeds))
    return np.array([curve(regrets[np.arange(tasks)[:, None], draw], average) for draw in draws])


def final_regret(regrets: Floats, average: Average) -> str:
    """The regret after the last epoch, with its 90 % interval."""
    last = regrets[:, :, -1:]
    low, high = np.percentile(resampled(last, 0, average), [5, 95])
    return f"{curve(last, average)[0]:.3f} ({low:.3f} to {high:.3f})"


class Summary:
    """`regrets` holds each strategy's, and `families` names each task's family, if it has one."""

    def __init__(
        self, regrets: Mapping[str, Floats], families: Sequence[str], average: Average = np.median
    ) -> None:
        self._average = average
        self._regrets, self._families = regrets, np.array(families)
        self._curves = {name: curve(found, average) for name, found in regrets.items()}
        self._draws = {
            name: resampled(regrets[name], seed, average) for seed, name in enumerate(regrets)
        }

    def speedup(self, name: str, baseline: str) -> str:
        draws = list(map(speedup, self._draws[name], self._draws[baseline]))
        found = speedup(self._curves[name], self._curves[baseline])
        figures = [found, *np.percentile(draws, [5, 95], method="nearest")]
        if not any(figures):
            return "below 1"
        return "{} ({} to {})".format(*(f"{x:.2f}×" if x else "below 1" for x in figures))

    def table(self, baseline: str) -> str:
        """In Markdown. The intervals hold 90 % of the resamples."""
        families = sorted(set(self._families))
        lines = [["Strategy", "Seeds", "Regret", *(f"`{f}_*` alone" for f in families), "Speed-up"]]
        lines.append(["---"] * len(lines[0]))
        for name, regrets in self._regrets.items():
            lines.append(
                [
                    name,
                    str(regrets.shape[1]),
                    final_regret(regrets, self._average),
                    *(
                        final_regret(regrets[self._families == family], self._average)
                        for family in families
                    ),
                    "1" if name == baseline else self.speedup(name, baseline),
                ]
            )
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def plot(self, path: Path, baseline: str, styles: Mapping[str, tuple[str, str]]) -> None:
        """`styles` gives each strategy's colour and line."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import LogLocator, NullFormatter

        figure = Figure(figsize=(9.5, 4.8), dpi=130, layout="constrained")
        axes = figure.subplots()
        for name, found in self._curves.items():
            epochs, (color, line) = np.arange(1, len(found) + 1), styles[name]
            axes.plot(epochs, found, line, color=color, label=name)
            if line == "-":
                band = np.percentile(self._draws[name], [5, 95], axis=0)
                axes.fill_between(epochs, *band, color=color, alpha=0.15, linewidth=0)
        axes.axhline(self._curves[baseline][-1], color="black", linewidth=0.6)
        axes.set(xlabel="Epochs trained, over all workers", ylabel="Regret (lower is better)")
        axes.set(yscale="log", xlim=(0, len(epochs)), ylim=(None, 1))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(path)
