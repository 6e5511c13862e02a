"""Sample captions and pictures of one validation pass, for MLflow and the report."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from trocar_trainables.media.images import read_upright
from trocar_trainables.reports.metrics.calibration import bin_totals
from trocar_trainables.reports.metrics.captions import score_captions
from trocar_trainables.reports.metrics.validation import Outcome, pool_tokens
from trocar_trainables.reports.training.chain import Chain

_CAPTIONS_SHOWN = 10
_HISTOGRAM_FRAMES = 60
_TSNE_REGIONS = 250
"""These three counts are for each domain."""
_THUMBNAIL_SIZE = (176, 132)
_MARKERS = {"source": "o", "target": "^"}


def write_illustrations(
    directory: Path, chain: Chain, outcomes: Mapping[str, Sequence[Outcome]]
) -> None:
    shown = [found[i] for found in outcomes.values() for i in _spread(len(found), _CAPTIONS_SHOWN)]
    captions = [
        {
            "domain": each.frame.domain,
            "frame": each.frame.name,
            "prediction": each.said.caption,
            "reference": each.frame.caption,
            "ROUGE-L": score_captions([each.said.caption], [each.frame.caption])["rouge_l"],
            "picture": _thumbnail_name(row),
        }
        for row, each in enumerate(shown)
    ]
    (directory / "captions.json").write_text(json.dumps(captions, indent=1))
    _draw_reliability(outcomes, directory)
    stages = []
    if not chain.params.reads_patches:
        key = chain.features.key
        stages.append(chain.cache.stage("feature-space", key, lambda new: _draw_tsne(chain, new)))
    if not chain.dataset.precomputed:
        stages += [
            chain.cache.stage("histograms", None, lambda folder: _draw_histograms(chain, folder)),
            chain.cache.stage(
                "thumbnails", len(shown), lambda folder: _write_thumbnails(shown, folder)
            ),
        ]
    for folder in stages:
        for picture in folder.iterdir():
            shutil.copyfile(picture, directory / picture.name)


def _spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced positions among `count`."""
    return [i * count // min(count, most) for i in range(min(count, most))]


def _thumbnail_name(row: int) -> str:
    return f"caption_{row:02d}.jpg"


def _write_thumbnails(shown: Sequence[Outcome], folder: Path) -> None:
    for row, outcome in enumerate(shown):
        picture = Image.fromarray(read_upright(outcome.frame.path))
        picture.thumbnail(_THUMBNAIL_SIZE)
        picture.save(folder / _thumbnail_name(row))


def _draw_reliability(outcomes: Mapping[str, Sequence[Outcome]], folder: Path) -> None:
    figure = Figure((4.6, 4.4))
    axes = figure.add_axes((0.14, 0.12, 0.82, 0.8))
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="calibrated")
    for domain, found in outcomes.items():
        scores, tokens = pool_tokens(found)
        count, claimed, hits = bin_totals(np.exp(scores.max(1)), scores.argmax(1) == tokens)
        count, claimed, hits = (total[count > 0] for total in (count, claimed, hits))
        axes.plot(claimed / count, hits / count, linewidth=1, label=domain)
        axes.scatter(claimed / count, hits / count, 6 + 400 * count / count.sum(), alpha=0.7)
    axes.set(xlabel="Confidence", ylabel="Accuracy", title="Validation tokens (area: share)")
    axes.legend(loc="lower right")
    figure.savefig(folder / "reliability.png")


def _draw_tsne(chain: Chain, folder: Path) -> None:
    from sklearn.manifold import TSNE  # slow to import, and needed once for each extractor

    rows, names, domains = [], [], []
    for domain in chain.dataset.domains:
        frames = chain.dataset.select("val", domain)
        regions = [
            (features, frame.classes[i] if frame.classes else domain)
            for frame, own in zip(frames, chain.regions("val", domain), strict=True)
            for i, features in enumerate(own.cpu().numpy())
        ]
        # Even spacing could fall in step with the frames, and show only their first regions.
        for i in np.random.default_rng(0).permutation(len(regions))[:_TSNE_REGIONS]:
            rows.append(regions[i][0])
            names.append(regions[i][1])
            domains.append(domain)
    # A random start, because the usual one divides by the spread, which a dead network lacks.
    tsne = TSNE(perplexity=min(30, len(rows) / 3), init="random", max_iter=500, random_state=0)
    points = tsne.fit_transform(np.stack(rows))

    palette = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
    colors = {name: palette[i % len(palette)] for i, name in enumerate(sorted(set(names)))}
    figure = Figure((7, 4.4), layout="constrained")
    axes = figure.subplots()
    markers = {domain: _MARKERS[domain] for domain in chain.dataset.domains}
    for domain, marker in markers.items():
        own = np.flatnonzero(np.array(domains) == domain)
        axes.scatter(
            points[own, 0],
            points[own, 1],
            s=16,
            c=[colors[names[i]] for i in own],
            marker=marker,
            alpha=0.7,
        )
    axes.set(xticks=[], yticks=[], title="Validation regions with similar features lie close")
    axes.set(xlabel="t-SNE dimension 1", ylabel="t-SNE dimension 2")
    keys = [(name, color, "s") for name, color in colors.items()]
    keys += [(f"{domain} domain", (0.4, 0.4, 0.4, 1), mark) for domain, mark in markers.items()]
    handles = [Line2D([], [], color=color, marker=mark, linestyle="") for _, color, mark in keys]
    legend = figure.legend(handles, [key[0] for key in keys], loc="outside right center")
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(folder / "feature_space.png")


def _draw_histograms(chain: Chain, folder: Path) -> None:
    figure = Figure((8, 3.2), layout="constrained")
    panels = figure.subplots(1, len(chain.dataset.domains), sharey=True, squeeze=False)[0]
    for domain, axes in zip(chain.dataset.domains, panels, strict=True):
        frames = chain.dataset.select("train", domain)
        counts = np.zeros((3, 64))
        for i in _spread(len(frames), _HISTOGRAM_FRAMES):
            channels = read_upright(frames[i].path)[::2, ::2].reshape(-1, 3).T
            counts += [np.bincount(channel // 4, minlength=64) for channel in channels]
            chain.context.heartbeat()
        for count, color in zip(counts, ("red", "green", "blue"), strict=True):
            axes.stairs(count / count.sum(), np.arange(0, 257, 4), color=f"tab:{color}")
        axes.set(title=f"{domain.capitalize()} training frames", xlabel="Red, green and blue level")
    # On a linear axis, an endoscope's black border would flatten everything else.
    panels[0].set(ylabel="Share of pixels", yscale="log", ylim=(1e-4, 1))
    figure.savefig(folder / "colour_histograms.png")
